#pragma once

#include <cstddef>
#include <span>

#include "base/units.h"

namespace lowtide {

/// The size of one read or write request.
inline constexpr Bytes chunk_size = 2 * MiB;

/// Data is copied and checksummed in blocks that are small enough to stay in the processor's cache.
inline constexpr Bytes cpu_cache_block_size = 128 * KiB;

/// `span::subspan` for signed sizes.
template <typename Byte>
std::span<Byte> subspan(std::span<Byte> bytes, Bytes offset, Bytes size) {
  return bytes.subspan(static_cast<std::size_t>(offset), static_cast<std::size_t>(size));
}

}  // namespace lowtide
