#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/tensor/element_type.h"
#include "checkpoint/tensor/isa.h"

namespace lowtide {

/// Copies `count` contiguous elements. If `from` and `to` differ, both must have a FloatType.
void cast(const std::byte* source, ElementType from, std::byte* target, ElementType to,
          std::int64_t count, Isa isa = best_isa());

/// A strided tensor in memory that someone else owns. Elements are numbered in row-major order.
class View {
 public:
  /// `strides` count elements, as torch's do.
  View(std::byte* data, ElementType type, std::span<const std::int64_t> shape,
       std::span<const std::int64_t> strides);

  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// The address of the elements if they are contiguous and of type `as`; otherwise null.
  [[nodiscard]] std::byte* contiguous_data(ElementType as) const {
    return as == type_ && is_contiguous() ? data_ : nullptr;
  }

  /// Fills `packed` with the elements from `first` on, cast to `as`.
  void gather(std::int64_t first, std::span<std::byte> packed, ElementType as) const;

  /// Overwrites the elements from `first` on with those in `packed`, which are of type `as`.
  void scatter(std::int64_t first, std::span<const std::byte> packed, ElementType as) const;

 private:
  struct Axis {
    std::int64_t length;
    Bytes stride;
  };

  [[nodiscard]] bool is_contiguous() const { return outer_.empty() && inner_.stride == type_.size; }

  /// Calls `visit(address, elements visited so far, length)` for each row of the innermost axis.
  template <typename Visit>
  void for_each_row(std::int64_t first, std::int64_t count, const Visit& visit) const;

  std::byte* data_;
  ElementType type_;
  std::int64_t count_ = 1;
  Axis inner_;
  std::vector<Axis> outer_;  // innermost first
};

}  // namespace lowtide
