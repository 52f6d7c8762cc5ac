#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/units.h"
#include "checkpoint/tensor/isa.h"

namespace lowtide {

/// Zip's CRC-32. That of nothing is 0.
using Crc = std::uint32_t;

/// The checksum of what gave `before`, followed by `data`.
Crc crc32(std::span<const std::byte> data, Crc before = 0, Isa isa = best_isa());

inline Crc crc32(std::string_view text) {
  return crc32(std::as_bytes(std::span(text)));
}

/// The same, while it copies `data` to `target`. That is one pass over memory, and it bypasses the
/// processor's cache, so the target need not be fetched just to be overwritten.
Crc copy_with_crc32(std::span<const std::byte> data, std::byte* target, Crc before,
                    Isa isa = best_isa());

/// The checksum of two pieces in a row, so that threads can take a piece each.
Crc join_crcs(Crc first, Crc second, Bytes second_size);

}  // namespace lowtide
