#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "platform/file.h"

/// JSON without a tree, which would take ten to forty times the text's size.
namespace lowtide {

struct JsonItem {
  enum class Kind : std::uint8_t { object, array, end, text, count, other };

  Kind kind = Kind::other;
  std::span<const std::string> keys;  // those that lead to it; empty text for a place in an array
  std::string_view text;              // also of a number that is no count
  std::uint64_t count = 0;
};

/// Visits each value in turn, and the end of each object and array. `part` is how messages call the
/// text, such as "its header". Throws CorruptError or UnsupportedError.
void walk_json(const fs::path& path, std::string_view part, std::string_view text,
               const std::function<void(const JsonItem&)>& visit);

/// In quotes. `text` is UTF-8.
std::string json_string(std::string_view text);

}  // namespace lowtide
