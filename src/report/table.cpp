#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

namespace lowtide {
namespace {

struct Column {
  const char* title = nullptr;
  std::optional<Bytes> (*value)(const Row&) = nullptr;
  Bytes shown_from = 0;  // left out unless some row has this much
};

constexpr std::array columns{
    Column{"trainer", [](const Row& row) { return std::optional(row.usage.trainer); }},
    Column{"workers", [](const Row& row) { return std::optional(row.usage.workers); }},
    Column{"other", [](const Row& row) { return std::optional(row.usage.other); }, MiB},
    Column{"shared", [](const Row& row) { return std::optional(row.usage.shared); }},
    Column{"total", [](const Row& row) { return std::optional(row.usage.total()); }},
    Column{"peak", [](const Row& row) { return std::optional(row.peak); }},
    Column{"swap", [](const Row& row) { return row.swap; }, MiB},
    Column{"file cache", [](const Row& row) { return row.page_cache; }},
    Column{"GPU", [](const Row& row) { return row.gpu; }},
    Column{"sum RSS", [](const Row& row) { return std::optional(row.rss); }},
    Column{"PSS", [](const Row& row) { return row.pss; }},
};

/// Evenly spaced rows, the first and the last among them.
std::vector<Row> thinned(std::span<const Row> rows, std::size_t most_rows) {
  if (rows.size() <= most_rows) return {rows.begin(), rows.end()};
  std::vector<Row> kept;
  kept.reserve(most_rows);
  for (std::size_t at = 0; at < most_rows; ++at) {
    kept.push_back(rows[at * (rows.size() - 1) / (most_rows - 1)]);
  }
  return kept;
}

/// Appends right-aligned `cells` to `lines`.
void add_column(std::vector<std::string>& lines, const std::vector<std::string>& cells) {
  const auto width = std::ranges::max(cells, {}, &std::string::size).size();
  for (std::size_t at = 0; at < lines.size(); ++at) {
    lines[at] += fmt::format("{}{:>{}}", lines[at].empty() ? "" : "  ", cells[at], width);
  }
}

std::string epoch_title(const Account& account, const std::vector<Row>& rows) {
  std::string title = "MiB at the end of each epoch";
  if (const auto all = account.count_of("epoch"); all > std::ssize(rows)) {
    title += fmt::format(", for {} of {}", rows.size(), all);
  }
  if (!std::ranges::all_of(rows, &Row::complete)) title += " (* as last seen)";
  if (std::ranges::any_of(rows, &Row::estimated)) title += " (~ estimated)";
  return title + ":\n";
}

}  // namespace

std::string memory_table(const Account& account, std::size_t most_rows) {
  const bool by_epoch = !account.epochs().empty();
  const auto rows =
      by_epoch ? thinned(account.epochs(), most_rows) : thinned(account.by_time.rows(), most_rows);
  if (rows.empty()) return {};

  std::vector<std::string> lines(rows.size() + 1);
  std::vector<std::string> labels{by_epoch ? "epoch" : "time"};
  for (const auto& row : rows) {
    labels.push_back(by_epoch ? fmt::format("{}{}{}", row.complete ? "" : "*",
                                            row.estimated ? "~" : "", row.epoch)
                              : format_duration(row.time));
  }
  add_column(lines, labels);
  for (const auto& column : columns) {
    std::vector<std::string> cells{column.title};
    Bytes most = 0;
    for (const auto& row : rows) {
      const auto value = column.value(row);
      cells.push_back(value ? std::to_string((*value + (MiB / 2)) / MiB) : "-");
      most = std::max(most, value.value_or(0));
    }
    if (most >= column.shown_from) add_column(lines, cells);
  }

  std::string table = by_epoch ? epoch_title(account, rows) : "MiB over time:\n";
  for (const auto& line : lines) table += line + '\n';
  return table;
}

}  // namespace lowtide
