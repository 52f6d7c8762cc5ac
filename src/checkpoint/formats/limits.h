#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace lowtide {

/// What bounds the memory and time that a file can ask for. Writers keep to the same limits.
struct Limit {
  std::int64_t most;
  std::string_view what;

  /// Throws UnsupportedError. `subject` is a file's path, or what is about to be saved.
  void check(std::string_view subject, std::integral auto amount) const {
    if (std::cmp_less_equal(amount, most)) return;
    std::string digits = std::to_string(most);
    for (auto end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
    throw UnsupportedError(fmt::format("{} is past the limit of {} {}", subject, digits, what));
  }
};

namespace limits {

inline constexpr Limit header{100'000'000, "bytes for a header"};  // safetensors' own
inline constexpr Limit directory{header.most, "bytes for a zip directory"};
inline constexpr Limit index{header.most, "bytes for a shard index"};
inline constexpr Limit pickle{8'000'000'000, "bytes for all that is not a tensor"};
inline constexpr Limit entries{1'000'000, "tensors or records"};
inline constexpr Limit shards{10'000, "shards"};
inline constexpr Limit name{65'535, "bytes for a name"};  // zip's own
inline constexpr Limit dimensions{64, "dimensions for a tensor"};
inline constexpr Limit nesting{64, "levels of nesting"};
inline constexpr Limit blanks{65'535, "line ends and tabs in a row"};

}  // namespace limits

/// The subject of a limit that a writer checks.
inline constexpr std::string_view being_saved = "the state";

}  // namespace lowtide
