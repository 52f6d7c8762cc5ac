#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "report/document/document.h"

namespace lowtide {

/// Fits a text report to a terminal's height, so that its first line is still in view at its end.
/// Add what must be shown, with a slot for each optional block. Then offer those blocks, the most
/// useful first.
class Screen {
 public:
  static constexpr std::size_t height = 24;
  static constexpr std::size_t endless = SIZE_MAX;  // for a format that takes every offer

  explicit Screen(Document& document, std::size_t max_rows = height)
      : document_(document), max_rows_(max_rows) {}

  /// Adds a block that a later offer may replace.
  std::size_t add_slot(Block block = Section{});

  /// Whether what must be shown is too tall already. If so, offers may fill a second screen.
  bool allow_overflow();

  /// Puts the block in the slot, if the report then fits.
  bool offer(std::size_t slot, Block block);

  /// Offers `make(count)` for the largest count from `least` to `most` that fits.
  void offer_most(std::size_t slot, std::size_t least, std::size_t most,
                  const std::function<Block(std::size_t)>& make);

 private:
  [[nodiscard]] std::size_t rows_used() const;

  Document& document_;
  std::size_t max_rows_;
};

}  // namespace lowtide
