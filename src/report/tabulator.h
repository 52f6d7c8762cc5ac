#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/units.h"
#include "report/table.h"

namespace lowtide {

/// Makes a table with a row for each item, a column at a time.
template <typename Item>
struct Tabulator {
  void add(const char* title, const std::function<std::string(const Item&)>& cell,
           Table::Kind kind = Table::Kind::number) {
    table.columns.push_back({title, kind});
    for (const auto& item : items) table.columns.back().cells.push_back(cell(item));
  }

  /// In MiB. The column is left out unless some row has `shown_from`.
  void add_size(const char* title, const std::function<std::optional<Bytes>(const Item&)>& size,
                Bytes shown_from = 0) {
    const auto is_shown = [&](const Item& item) { return size(item).value_or(0) >= shown_from; };
    if (std::ranges::none_of(items, is_shown)) return;
    add(title, [&](const Item& item) {
      const auto bytes = size(item);
      return bytes ? std::to_string(std::llround(static_cast<double>(*bytes) / MiB)) : "-";
    });
  }

  const std::vector<Item>& items;
  Table table;
};

inline std::string how_many(std::size_t shown, std::int64_t all) {
  return std::cmp_less(shown, all) ? fmt::format(", for {} of {}", shown, all) : "";
}

inline std::string number_or_dash(const std::optional<std::int64_t>& number) {
  return number ? std::to_string(*number) : "-";
}

}  // namespace lowtide
