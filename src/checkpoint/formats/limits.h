#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace lowtide {

/// Bounds the memory and time that reading a file can take. Saves keep to the same limits, so that
/// every saved file can be read. The checks throw UnsupportedError.
struct InputLimit {
  std::int64_t max;
  std::string_view unit;

  void check(const std::filesystem::path& file, std::integral auto amount) const {
    if (std::cmp_greater(amount, max)) throw_exceeded(file.string());
  }

  void check_for_save(std::integral auto amount, std::string_view subject = "the state") const {
    if (std::cmp_greater(amount, max)) throw_exceeded(subject);
  }

 private:
  [[noreturn]] void throw_exceeded(std::string_view subject) const {
    std::string digits = std::to_string(max);
    for (auto end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
    throw UnsupportedError(fmt::format("{} is past the limit of {} {}", subject, digits, unit));
  }
};

namespace limits {

inline constexpr InputLimit header{100'000'000, "bytes for a header"};  // safetensors' own
inline constexpr InputLimit directory{header.max, "bytes for a zip directory"};
inline constexpr InputLimit index{header.max, "bytes for a shard index"};
inline constexpr InputLimit pickle{8'000'000'000, "bytes for all that is not a tensor"};
inline constexpr InputLimit entries{1'000'000, "tensors or records"};
inline constexpr InputLimit shards{10'000, "shards"};
inline constexpr InputLimit name{65'535, "bytes for a name"};  // zip's own
inline constexpr InputLimit dimensions{64, "dimensions for a tensor"};
inline constexpr InputLimit nesting{64, "levels of nesting"};
inline constexpr InputLimit blanks{65'535, "line ends and tabs in a row"};

}  // namespace limits

/// Runs parse_json() on text from the file at `path`, within these limits. `part` names
/// the text in messages, such as "its header". Throws CorruptError or UnsupportedError.
void walk_json(const std::filesystem::path& path, std::string_view part, std::string_view text,
               const JsonVisitor& visit);

}  // namespace lowtide
