#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/units.h"
#include "report/document/document.h"

namespace lowtide {

/// Builds a table with a row for each item, a column at a time.
template <typename Item>
struct TableBuilder {
  void add(const char* title, const std::function<std::string(const Item&)>& cell,
           TextStyle style = TextStyle::number) {
    auto& column = table.columns.emplace_back(Table::Column{title, style});
    for (const Item& item : items) column.cells.push_back(cell(item));
  }

  /// A column in MiB. It is left out unless some row reaches `min_shown`.
  void add_size(const char* title, const std::function<std::optional<Bytes>(const Item&)>& size,
                Bytes min_shown = 0) {
    Table::Column column{title};
    bool is_shown = false;
    for (const Item& item : items) {
      const auto bytes = size(item);
      is_shown = is_shown || bytes.value_or(0) >= min_shown;
      column.cells.push_back(bytes ? std::to_string(std::llround(static_cast<double>(*bytes) / MiB))
                                   : "-");
    }
    if (is_shown) table.columns.push_back(std::move(column));
  }

  const std::vector<Item>& items;
  Table table;
};

}  // namespace lowtide
