#include "checkpoint/formats/limits.h"

#include <algorithm>

#include "checkpoint/formats/damage.h"

namespace lowtide {
namespace {

/// On a syntax error, the parser spells out each control character since the last string in eight
/// bytes, and copies that text several times.
std::size_t max_controls_between_strings(std::string_view text) {
  std::size_t max = 0;
  std::size_t controls = 0;
  for (const char letter : text) {
    if (letter == '"') controls = 0;
    if (letter == '\n' || letter == '\r' || letter == '\t') max = std::max(max, ++controls);
  }
  return max;
}

}  // namespace

void walk_json(const std::filesystem::path& path, std::string_view part, std::string_view text,
               const JsonVisitor& visit) {
  // The parser would take a zero byte for the end of the text.
  if (const auto zero = text.find('\0'); zero != std::string_view::npos) {
    throw_damaged(path, "{} is not JSON, near byte {}", part, zero + 1);
  }
  limits::blanks.check(path, max_controls_between_strings(text));
  const auto check_key = [&](std::string_view key) { limits::name.check(path, key.size()); };
  const auto visit_and_check_depth = [&](const JsonItem& item) {
    visit(item);
    if (item.kind == JsonItem::Kind::object || item.kind == JsonItem::Kind::array) {
      limits::nesting.check(path, item.keys.size() + 1);
    }
  };
  const auto error_position = parse_json(text, visit_and_check_depth, check_key);
  if (error_position > text.size()) throw_damaged(path, "{} is cut short", part);
  if (error_position) throw_damaged(path, "{} is not JSON, near byte {}", part, *error_position);
}

}  // namespace lowtide
