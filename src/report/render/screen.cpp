#include "report/render/screen.h"

#include <utility>

#include "report/render/render.h"

namespace lowtide {

std::size_t Screen::add_slot(Block block) {
  document_.add(std::move(block));
  return document_.blocks.size() - 1;
}

bool Screen::allow_overflow() {
  if (rows_used() <= height) return false;
  max_rows_ = 2 * height;
  return true;
}

bool Screen::offer(std::size_t slot, Block block) {
  std::swap(document_.blocks.at(slot), block);
  if (rows_used() <= max_rows_) return true;
  document_.blocks.at(slot) = std::move(block);
  return false;
}

void Screen::offer_most(std::size_t slot, std::size_t least, std::size_t most,
                        const std::function<Block(std::size_t)>& make) {
  for (auto count = least; count <= most; ++count) {
    if (!offer(slot, make(count))) return;
  }
}

std::size_t Screen::rows_used() const {
  std::size_t rows = 0;
  std::size_t column = 0;
  for (const char letter : render_text(document_)) {
    // The terminal wraps a line of a log or of code, which the report leaves whole.
    const bool ends_row = letter == '\n' || column == text_columns;
    rows += ends_row ? 1 : 0;
    column = letter == '\n' ? 0 : (column % text_columns) + 1;
  }
  return rows;
}

}  // namespace lowtide
