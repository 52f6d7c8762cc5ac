#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/tensor/element.h"

namespace lowtide {

/// A strided tensor in memory that someone else owns. Elements are numbered in row-major order.
class View {
 public:
  /// `strides` count elements, as torch's do.
  View(std::byte* data, Element element, std::span<const std::int64_t> shape,
       std::span<const std::int64_t> strides);

  [[nodiscard]] Element element() const { return element_; }
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Where the elements lie, if they are of type `as` and side by side in order. Else null.
  [[nodiscard]] std::byte* packed_as(Element as) const {
    return as == element_ && is_adjacent() ? data_ : nullptr;
  }

  /// Fills `packed` with the elements from `first` on, cast to `as`.
  void gather(std::int64_t first, std::span<std::byte> packed, Element as) const;

  /// Overwrites the elements from `first` on with those in `packed`, which are of type `as`.
  void scatter(std::int64_t first, std::span<const std::byte> packed, Element as) const;

 private:
  struct Axis {
    std::int64_t length;
    Bytes step;
  };

  [[nodiscard]] bool is_adjacent() const { return outer_.empty() && inner_.step == element_.size; }

  /// Calls `visit(address, elements before it, length)` for each stretch of the innermost axis.
  template <typename Visit>
  void for_each_row(std::int64_t first, std::int64_t count, const Visit& visit) const;

  std::byte* data_;
  Element element_;
  std::int64_t count_ = 1;
  Axis inner_;
  std::vector<Axis> outer_;  // innermost first
};

}  // namespace lowtide
