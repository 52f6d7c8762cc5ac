#include "report/prose.h"

#include "base/text.h"

namespace lowtide {
namespace {

constexpr auto nowhere = std::string_view::npos;

/// Where the code at the start of `text` ends.
std::size_t closing_backtick(std::string_view text, std::string_view known_name) {
  if (!known_name.empty() && text.starts_with(known_name) &&
      text.substr(known_name.size()).starts_with('`')) {
    return known_name.size();
  }
  for (auto at = text.find('`', 1); at != nowhere; at = text.find('`', at + 1)) {
    const auto after = text.substr(at + 1, 1);
    if (after.empty() || after.find_first_of(" .,;:)'s") == 0) return at;
  }
  return nowhere;
}

}  // namespace

std::vector<Phrase> phrases_of(std::string_view sentence, std::string_view known_name) {
  std::vector<Phrase> phrases;
  for (auto opening = sentence.find('`'); opening != nowhere; opening = sentence.find('`')) {
    const auto rest = sentence.substr(opening + 1);
    const auto closing = closing_backtick(rest, known_name);
    if (closing == nowhere) break;
    phrases.push_back({sentence.substr(0, opening)});
    phrases.push_back({rest.substr(0, closing), true});
    sentence = rest.substr(closing + 1);
  }
  phrases.push_back({sentence});
  return phrases;
}

std::string excerpt(std::string_view text, std::size_t most_bytes) {
  auto shown = printable(text);
  if (shown.size() <= most_bytes) return shown;
  auto cut = most_bytes - 3;
  while ((static_cast<unsigned char>(shown[cut]) & 0xc0U) == 0x80) --cut;  // not inside a character
  return shown.substr(0, cut) + "...";
}

std::string note_on_left_out(std::size_t count) {
  return std::to_string(count) + " more in `lowtide report --format json`.";
}

}  // namespace lowtide
