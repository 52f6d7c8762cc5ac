#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lowtide {

using Bytes = std::int64_t;  // signed, because differences are as common as sizes
using Seconds = double;

inline constexpr Bytes KiB = 1024;
inline constexpr Bytes MiB = 1024 * KiB;
inline constexpr Bytes GiB = 1024 * MiB;

/// Larger than any real memory, yet small enough that sums of sizes cannot overflow.
inline constexpr Bytes max_bytes = 64 * GiB * MiB;

constexpr Bytes round_down(Bytes size, Bytes unit) {
  return size / unit * unit;
}

constexpr Bytes round_up(Bytes size, Bytes unit) {
  return round_down(size + unit - 1, unit);
}

/// Arithmetic on readings that may be missing: a missing reading is ignored, not taken as zero.
inline std::optional<Bytes> min_known(std::optional<Bytes> a, std::optional<Bytes> b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
}
inline std::optional<Bytes> max_known(std::optional<Bytes> a, std::optional<Bytes> b) {
  return std::max(a, b);
}
inline std::optional<Bytes> sum_known(std::optional<Bytes> a, std::optional<Bytes> b) {
  if (a && b) return *a + *b;
  return a ? a : b;
}

/// Resident memory by its backing. Without swap, the kernel can reclaim only `file`.
struct MemorySplit {
  Bytes anonymous = 0;
  Bytes shared = 0;  // tmpfs, memfd and anonymous shared mappings
  Bytes file = 0;

  [[nodiscard]] Bytes total() const { return anonymous + shared + file; }
  bool operator==(const MemorySplit&) const = default;
};

/// Parses "28G", "28 GB", "28gib" or "1.5G". G and GiB are binary, GB is decimal. Throws Error.
Bytes parse_size(std::string_view text);

/// Parses "90", "90s", "10 min", "1.5h" or "1h30m". Throws Error.
Seconds parse_duration(std::string_view text);

std::string format_size(Bytes size);            // "1.49 GiB"
std::string format_duration(Seconds duration);  // "2 min 14 s"

}  // namespace lowtide
