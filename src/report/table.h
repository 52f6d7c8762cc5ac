#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnose/account.h"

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

/// Memory by epoch or, with no epochs, over time. The rows are evenly spaced.
Table memory_table(const Account& account, std::size_t most_rows);

/// The last readings of a run that was lost. It has no rows for any other.
Table last_seconds_table(const Account& account, std::size_t most_rows);

Table validation_table(const Account& account, std::size_t most_rows);

/// The trainers and the largest others, each rank with its workers.
Table process_table(const Account& account, std::size_t most_rows);

}  // namespace lowtide
