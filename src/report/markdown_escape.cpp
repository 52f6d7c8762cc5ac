#include "report/markdown_escape.h"

#include <algorithm>

#include "base/text.h"
#include "report/prose.h"

namespace lowtide::markdown {
namespace {

std::string backslashed(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

/// More backticks than `text` has in a row.
std::string fence_for(std::string_view text, std::size_t shortest) {
  std::size_t length = shortest;
  std::size_t run = 0;
  for (const char letter : text) {
    run = letter == '`' ? run + 1 : 0;
    length = std::max(length, run + 1);
  }
  std::string fence(length, '`');
  return fence;
}

/// GitHub finds mentions, references, links, emoji and formulas after it has undone backslashes.
/// Only code is spared.
bool github_would_act_on(std::string_view word) {
  const auto lower = lower_case(word.substr(0, word.size() - (word.ends_with(':') ? 1 : 0)));
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"@", "#", ":", "$", "www.", "gh-"},
      [&](auto sign) { return lower.find(sign) != std::string::npos; });
}

/// Two fences that touched would be read as one.
void append(std::string& markup, const std::string& more) {
  if (markup.ends_with('`') && more.starts_with('`')) markup += ' ';
  markup += more;
}

}  // namespace

std::string words(std::string_view text) {
  const auto shown = printable(text);
  std::string markup = shown.starts_with(' ') ? " " : "";
  for (const auto word : split(shown, " ")) {
    // At the start of a line, "-", "+" and "1." would begin a list.
    const bool may_begin_list =
        markup.size() <= 1 && word.find_first_not_of("0123456789-+.)") == std::string_view::npos;
    markup += github_would_act_on(word)
                  ? code(word)
                  : backslashed(word, may_begin_list ? "-+.)" : "\\`*_[]<>&~");
    markup += ' ';
  }
  if (!shown.ends_with(' ') && !markup.empty()) markup.pop_back();
  return markup;
}

std::string code(std::string_view text) {
  const auto shown = printable(text);
  if (shown.empty()) return {};
  const auto fence = fence_for(shown, 1);
  const bool needs_room = fence.size() > 1 || shown.starts_with(' ');  // a reader takes it off
  return needs_room ? fence + ' ' + shown + ' ' + fence : fence + shown + fence;
}

std::string code_block(const std::vector<std::string>& lines) {
  std::string shown;
  for (const auto& line : lines) shown += printable(line) + '\n';
  const auto fence = fence_for(shown, 3);
  return fence + "text\n" + shown + fence + '\n';
}

std::string prose(std::string_view sentence, std::string_view known_name) {
  std::string markup;
  for (const auto& [text, is_code] : phrases_of(sentence, known_name)) {
    append(markup, is_code ? code(text) : words(text));
  }
  return markup;
}

std::string cell(std::string_view markup) {
  return backslashed(markup, "|");
}

}  // namespace lowtide::markdown
