#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace lowtide {
namespace {

constexpr auto npos = std::string_view::npos;

/// The length of the UTF-8 character that starts `text`, or 0 if it is broken or a control.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2U + unsigned{lead >= 0xe0} + unsigned{lead >= 0xf0};
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    const auto bits = static_cast<unsigned char>(byte);
    if ((bits & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (bits & 0x3fU);
  }
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const char32_t least =
      length == 2 ? 0xa0 : char32_t{1} << ((5 * length) - 4);  // or it is overlong
  const bool is_valid = code >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return is_valid && !reorders ? length : 0;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const auto first = text.find_first_not_of(blank);
  if (first == npos) return {};
  return text.substr(first, text.find_last_not_of(blank) - first + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (auto start = text.find_first_not_of(separators); start != npos;) {
    const auto end = text.find_first_of(separators, start);
    pieces.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::optional<std::int64_t> parse_integer(std::string_view text, int base) {
  std::int64_t value = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value, base);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

std::optional<double> parse_decimal(std::string_view text) {
  // strtod alone would also take "nan", "0x1" and "1e9"; from_chars for doubles needs GCC 11.
  if (text.empty() || text.find_first_not_of("0123456789.") != npos) return std::nullopt;
  const std::string digits(text);
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (*end != '\0' || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<std::int64_t> keyed_number(std::string_view lines, std::string_view key) {
  for (auto at = lines.find(key); at != npos; at = lines.find(key, at + 1)) {
    if (at != 0 && lines[at - 1] != '\n') continue;
    auto value = lines.substr(at + key.size());
    if (!value.starts_with(' ') && !value.starts_with('\t')) continue;
    value = trim(value.substr(0, value.find('\n')));
    if (!value.ends_with(" kB")) return parse_integer(value);
    const auto kibibytes = parse_integer(value.substr(0, value.size() - 3));
    if (!kibibytes || *kibibytes < 0 || *kibibytes > INT64_MAX / 1024) return std::nullopt;
    return *kibibytes * 1024;
  }
  return std::nullopt;
}

std::string shell_line(const std::vector<std::string>& words) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
  std::string line;
  for (const auto& word : words) {
    if (!line.empty()) line += ' ';
    const bool needs_quotes = word.empty() || word.find_first_not_of(plain) != std::string::npos;
    if (needs_quotes) line += '\'';
    for (const char letter : word) line += letter == '\'' ? "'\\''" : std::string(1, letter);
    if (needs_quotes) line += '\'';
  }
  return line;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto length = printable_length(text);
    if (length > 0) {
      shown += text.substr(0, length);
    } else if (text.front() == '\n') {
      shown += "\\n";
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

}  // namespace lowtide
