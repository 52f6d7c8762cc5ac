#include "report/document/prose.h"

#include <cctype>

#include "base/text.h"

namespace lowtide {
namespace {

/// Where the code at the start of `text` ends, or npos.
std::size_t find_closing_backtick(std::string_view text, std::string_view known_code) {
  if (!known_code.empty() && text.starts_with(known_code) &&
      text.substr(known_code.size()).starts_with('`')) {
    return known_code.size();
  }
  for (auto at = text.find('`', 1); at != std::string_view::npos; at = text.find('`', at + 1)) {
    const auto next = text.substr(at + 1, 1);
    if (next.empty() || next.find_first_of(" .,;:)'s") == 0) return at;
  }
  return std::string_view::npos;
}

bool is_utf8_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80;
}

}  // namespace

std::vector<TextSpan> split_prose(std::string_view prose, std::string_view known_code) {
  std::vector<TextSpan> spans;
  for (auto open = prose.find('`'); open != std::string_view::npos; open = prose.find('`')) {
    const auto rest = prose.substr(open + 1);
    const auto close = find_closing_backtick(rest, known_code);
    if (close == std::string_view::npos) break;
    spans.push_back({prose.substr(0, open)});
    spans.push_back({rest.substr(0, close), true});
    prose = rest.substr(close + 1);
  }
  spans.push_back({prose});
  return spans;
}

std::string_view first_sentence(std::string_view prose, std::string_view known_code) {
  for (const auto& [text, is_code] : split_prose(prose, known_code)) {
    const auto stop = text.find(". ");
    if (is_code || stop == std::string_view::npos) continue;
    return prose.substr(0, static_cast<std::size_t>(text.data() - prose.data()) + stop + 1);
  }
  return prose;
}

std::string capitalized(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

void append_sentence(std::string& paragraph, std::string_view sentence) {
  if (!paragraph.empty() && !sentence.empty()) paragraph += ' ';
  paragraph += sentence;
}

std::string excerpt(std::string_view text, std::size_t max_size) {
  auto shown = printable(text);
  if (shown.size() <= max_size) return shown;
  auto cut = max_size - 3;
  while (is_utf8_continuation(shown[cut])) --cut;
  return shown.substr(0, cut) + "...";
}

std::string omission_note(std::size_t count) {
  return std::to_string(count) + " more in `lowtide report --format json`.";
}

}  // namespace lowtide
