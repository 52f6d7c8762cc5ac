#pragma once

#include <cstddef>
#include <span>

#include "base/units.h"

namespace lowtide {

/// Direct I/O needs addresses, offsets and lengths that are multiples of the device's block.
inline constexpr Bytes io_alignment = 4 * KiB;

/// What one system call moves.
inline constexpr Bytes chunk_size = 2 * MiB;

/// What is copied and checksummed in one go, while it is still in the processor's cache.
inline constexpr Bytes cached_step = 128 * KiB;

constexpr Bytes round_down(Bytes size, Bytes unit) {
  return size / unit * unit;
}
constexpr Bytes round_up(Bytes size, Bytes unit) {
  return round_down(size + unit - 1, unit);
}

template <typename Byte>
std::span<Byte> part_of(std::span<Byte> bytes, Bytes offset, Bytes size) {
  return bytes.subspan(static_cast<std::size_t>(offset), static_cast<std::size_t>(size));
}

/// Memory that is fit for direct I/O. It costs nothing until it is used.
class IoBuffer {
 public:
  explicit IoBuffer(Bytes size);
  IoBuffer(const IoBuffer&) = delete;
  IoBuffer& operator=(const IoBuffer&) = delete;
  ~IoBuffer();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace lowtide
