#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

/// nlohmann's parser and escaping without its tree, which takes 10 to 40 times the text's size,
/// and without its header, which is slow to compile.
namespace lowtide {

/// A value, or the start or end of an object or array. Valid only during the visit.
struct JsonItem {
  /// A `count` is an integer that is not negative; a `number` is any other.
  enum class Kind : std::uint8_t { object, array, end, text, count, number, boolean, null };

  Kind kind = Kind::null;
  std::span<const std::string> keys;  // the path to the item; an array's element has an empty key
  std::string_view text;              // of a `text`, or the digits of a `number`
  std::uint64_t count = 0;            // of a `count`
  double number = 0;                  // of a `count` or a `number`; 1 for true
};

using JsonVisitor = std::function<void(const JsonItem&)>;
using JsonKeyCheck = std::function<void(std::string_view key)>;

/// Visits each item in order, and passes each key to `check_key` as soon as it is read. Both may
/// throw to enforce limits. Returns the position of the first syntax error, if any, counted from 1.
std::optional<std::size_t> parse_json(std::string_view text, const JsonVisitor& visit,
                                      const JsonKeyCheck& check_key = {});

/// `text` as a JSON string, in quotes. Throws if `text` is not UTF-8.
std::string json_string(std::string_view text);

/// The same, with U+FFFD in place of bytes that are not UTF-8.
std::string lossy_json_string(std::string_view text);

std::string json_number(double value);

}  // namespace lowtide
