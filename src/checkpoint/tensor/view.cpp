#include "checkpoint/tensor/view.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "checkpoint/tensor/float_formats.h"

namespace lowtide {
namespace {

#ifdef LOWTIDE_AVX2
/// Casts eight elements at a time. Returns the number of elements done.
template <typename From, typename To>
LOWTIDE_AVX2 std::int64_t cast_avx2(const std::byte* source, std::byte* target,
                                    std::int64_t count) {
  std::int64_t done = 0;
  for (; done + 8 <= count; done += 8) {
    To::store8(float_formats::at<To>(target, done),
               From::load8(float_formats::at<From>(source, done)));
  }
  return done;
}
#endif

template <typename From, typename To>
void cast_all(const std::byte* source, std::byte* target, std::int64_t count,
              [[maybe_unused]] Isa isa) {
  std::int64_t index = 0;
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2) index = cast_avx2<From, To>(source, target, count);
#endif
  for (; index < count; ++index) {
    float_formats::store<To>(target, index, To::narrow(float_formats::load<From>(source, index)));
  }
}

/// Strided elements are packed into a tile of this size, so that casts can use vector instructions.
constexpr Bytes tile_size = 16 * KiB;

/// Calls `visitor` with `size` as a compile-time constant, so that a memcpy becomes one move.
template <Bytes constant = 1, typename Visitor>
void with_constant(Bytes size, const Visitor& visitor) {
  if (size == constant) return visitor(std::integral_constant<Bytes, constant>{});
  if constexpr (constant < 16) return with_constant<2 * constant>(size, visitor);
  throw std::logic_error("an element's size must be a power of two up to 16");
}

template <Bytes size>
void copy_row(const std::byte* from, Bytes from_stride, std::byte* to, Bytes to_stride,
              std::int64_t length) {
  if (from_stride == size && to_stride == size) {
    std::memcpy(to, from, static_cast<std::size_t>(length * size));
    return;
  }
  for (std::int64_t n = 0; n < length; ++n) {
    std::memcpy(to + (n * to_stride), from + (n * from_stride), size);
  }
}

}  // namespace

void cast(const std::byte* source, ElementType from, std::byte* target, ElementType to,
          std::int64_t count, Isa isa) {
  if (from == to) {
    std::memcpy(target, source, static_cast<std::size_t>(count * from.size));
    return;
  }
  float_formats::visit(from.float_type, [&]<typename From>(From) {
    float_formats::visit(to.float_type,
                         [&]<typename To>(To) { cast_all<From, To>(source, target, count, isa); });
  });
}

View::View(std::byte* data, ElementType type, std::span<const std::int64_t> shape,
           std::span<const std::int64_t> strides)
    : data_(data), type_(type), inner_{1, type.size} {
  // Axes that continue each other are merged, which makes the rows as long as possible.
  for (std::size_t n = shape.size(); n-- > 0;) {
    const Axis axis{shape[n], strides[n] * type.size};
    count_ *= axis.length;
    Axis& last = outer_.empty() ? inner_ : outer_.back();
    if (axis.length == 1) continue;
    if (last.length == 1) {
      last = axis;
    } else if (axis.stride == last.length * last.stride) {
      last.length *= axis.length;
    } else {
      outer_.push_back(axis);
    }
  }
}

template <typename Visit>
void View::for_each_row(std::int64_t first, std::int64_t count, const Visit& visit) const {
  if (count == 0) return;
  std::vector<std::int64_t> position;
  position.reserve(outer_.size());
  Bytes row = 0;
  std::int64_t rows_before = first / inner_.length;
  for (const Axis& axis : outer_) {
    row += position.emplace_back(rows_before % axis.length) * axis.stride;
    rows_before /= axis.length;
  }
  for (std::int64_t done = 0, column = first % inner_.length; done < count; column = 0) {
    const std::int64_t length = std::min(inner_.length - column, count - done);
    visit(data_ + row + (column * inner_.stride), done, length);
    done += length;
    for (std::size_t n = 0; n < outer_.size(); ++n) {
      row += outer_[n].stride;
      if (++position[n] < outer_[n].length) break;
      row -= position[n] * outer_[n].stride;
      position[n] = 0;
    }
  }
}

void View::gather(std::int64_t first, std::span<std::byte> packed, ElementType as) const {
  const std::int64_t count = std::ssize(packed) / as.size;
  if (is_contiguous()) {
    cast(data_ + (first * type_.size), type_, packed.data(), as, count);
    return;
  }
  std::array<std::byte, tile_size> tile;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::int64_t done = 0, batch = 0; done < count; done += batch) {
    batch = std::min(count - done, tile_size / type_.size);
    with_constant(type_.size, [&](auto size) {
      for_each_row(first + done, batch, [&](const std::byte* row, auto before, auto length) {
        copy_row<size()>(row, inner_.stride, tile.data() + (before * size), size, length);
      });
    });
    cast(tile.data(), type_, packed.data() + (done * as.size), as, batch);
  }
}

void View::scatter(std::int64_t first, std::span<const std::byte> packed, ElementType as) const {
  const std::int64_t count = std::ssize(packed) / as.size;
  if (is_contiguous()) {
    cast(packed.data(), as, data_ + (first * type_.size), type_, count);
    return;
  }
  std::array<std::byte, tile_size> tile;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::int64_t done = 0, batch = 0; done < count; done += batch) {
    batch = std::min(count - done, tile_size / type_.size);
    cast(packed.data() + (done * as.size), as, tile.data(), type_, batch);
    with_constant(type_.size, [&](auto size) {
      for_each_row(first + done, batch, [&](std::byte* row, auto before, auto length) {
        copy_row<size()>(tile.data() + (before * size), size, row, inner_.stride, length);
      });
    });
  }
}

}  // namespace lowtide
