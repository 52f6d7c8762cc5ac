#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/units.h"
#include "checkpoint/tensor/isa.h"

namespace lowtide {

/// The CRC-32 that zip files use. It is 0 for no data.
using Crc = std::uint32_t;

/// Data is copied and checksummed in blocks that are small enough to stay in the processor's cache.
inline constexpr Bytes cpu_cache_block_size = 128 * KiB;

/// Continues the checksum `crc` over `data`.
Crc crc32(std::span<const std::byte> data, Crc crc = 0, Isa isa = best_isa());

inline Crc crc32(std::string_view text) {
  return crc32(std::as_bytes(std::span(text)));
}

/// Checksums `data` and copies it to `target` in one pass. The stores bypass the processor's cache,
/// so `target` is not fetched only to be overwritten.
Crc copy_with_crc32(std::span<const std::byte> data, std::byte* target, Crc crc,
                    Isa isa = best_isa());

/// The checksum of two consecutive pieces, so that each piece can go to a different thread.
Crc combine_crcs(Crc first, Crc second, Bytes second_size);

}  // namespace lowtide
