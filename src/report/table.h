#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace lowtide {

/// Figures for any format to lay out. Cells are not escaped.
struct Table {
  enum class Kind : std::uint8_t { number, words, name };  // a name comes from the job
  struct Column {
    std::string title;
    Kind kind = Kind::number;
    std::vector<std::string> cells;
  };

  [[nodiscard]] std::size_t height() const { return columns.front().cells.size(); }

  void add_row(std::vector<std::string> cells) {
    for (std::size_t at = 0; at < columns.size(); ++at)
      columns[at].cells.push_back(std::move(cells.at(at)));
  }

  std::string title;
  std::string caption;
  std::vector<Column> columns;
};

}  // namespace lowtide
