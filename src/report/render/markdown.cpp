#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "report/document/prose.h"
#include "report/render/render.h"

namespace lowtide::markdown {
namespace {

// A GitHub issue holds 65,536 characters. These limits leave room for its author's own text.
constexpr std::size_t max_findings_size = 18'000;
constexpr std::size_t max_table_size = 7'500;
constexpr std::size_t max_section_size = 3'500;
constexpr std::size_t max_list_size = 2'500;
constexpr std::size_t max_command_size = 2'000;
constexpr std::size_t max_sentence_size = 1'000;
constexpr std::size_t max_name_size = 300;

std::string backslash_escape(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

/// More backticks than `text` has in a row.
std::string fence_for(std::string_view text, std::size_t min_length) {
  std::string fence(min_length, '`');
  std::size_t run = 0;
  for (const char letter : text) {
    run = letter == '`' ? run + 1 : 0;
    if (run == fence.size()) fence += '`';
  }
  return fence;
}

std::string code(std::string_view text) {
  const auto shown = printable(text);
  if (shown.empty()) return {};
  const auto fence = fence_for(shown, 1);
  // Markdown strips one space from each end of padded code.
  const bool needs_padding = fence.size() > 1 || shown.starts_with(' ');
  return needs_padding ? fence + ' ' + shown + ' ' + fence : fence + shown + fence;
}

std::string code_block(const std::vector<std::string>& lines) {
  std::string shown;
  for (const auto& line : lines) shown += printable(line) + '\n';
  const auto fence = fence_for(shown, 3);
  return '\n' + fence + "text\n" + shown + fence + '\n';
}

/// GitHub looks for mentions, references, links, emoji and formulas after it has removed
/// backslashes, so such a word is safe only as code.
bool is_special_to_github(std::string_view word) {
  const auto lower = lower_case(word.substr(0, word.size() - (word.ends_with(':') ? 1 : 0)));
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"@", "#", ":", "$", "www.", "gh-"},
      [&](auto sign) { return lower.find(sign) != std::string::npos; });
}

std::string plain(std::string_view text) {
  const auto shown = printable(text);
  std::string markup = shown.starts_with(' ') ? " " : "";
  for (const auto word : split(shown, " ")) {
    // At the start of a line, "-", "+" and "1." would begin a list.
    const bool may_begin_list =
        markup.size() <= 1 && word.find_first_not_of("0123456789-+.)") == std::string_view::npos;
    markup += is_special_to_github(word)
                  ? code(word)
                  : backslash_escape(word, may_begin_list ? "-+.)" : "\\`*_[]<>&~");
    markup += ' ';
  }
  if (!shown.ends_with(' ') && !markup.empty()) markup.pop_back();
  return markup;
}

std::string prose(std::string_view sentence, std::string_view known_code = {}) {
  std::string markup;
  for (const auto& [text, is_code] : split_prose(sentence, known_code)) {
    const auto span = is_code ? code(text) : plain(text);
    // Two fences that touched would be read as one.
    if (markup.ends_with('`') && span.starts_with('`')) markup += ' ';
    markup += span;
  }
  return markup;
}

/// Escapes text of any style. All but numbers are also cut to their limits.
std::string styled(const std::string& text, TextStyle style, std::string_view known_code = {}) {
  if (style == TextStyle::number) return text;
  if (style == TextStyle::plain) return plain(excerpt(text, max_sentence_size));
  if (style == TextStyle::code) return code(excerpt(text, max_name_size));
  return prose(excerpt(text, max_sentence_size), known_code);
}

/// Joins the pieces that fit whole within a size, and counts the others.
class BoundedText {
 public:
  explicit BoundedText(std::size_t max_size) : max_size_(max_size) {}

  void add(const std::string& piece) {
    if (text_.size() + piece.size() <= max_size_) {
      text_ += piece;
    } else {
      ++omitted_;
    }
  }

  [[nodiscard]] std::string text() const {
    return omitted_ == 0 ? text_ : text_ + '\n' + omission_note(omitted_) + '\n';
  }

 private:
  std::size_t max_size_;
  std::size_t omitted_ = 0;
  std::string text_;
};

// Each block starts with an empty line.

/// The list that follows an answer's summary.
std::string place_and_advice(const Answer& answer) {
  std::string markup;
  if (answer.location) {
    const auto source =
        answer.source ? ": " + code(excerpt(*answer.source, max_sentence_size)) : "";
    markup += "- **Where:** " + styled(*answer.location, TextStyle::code) + source + '\n';
  }
  for (const auto& [label, text] : answer.advice()) {
    markup += fmt::format("- **{}:** {}\n", label, styled(text, TextStyle::prose, answer.variable));
  }
  return markup;
}

std::string render(const Answer& answer) {
  const auto label =
      answer.ids.empty() ? "" : fmt::format("**Problem** ({}){}: ", code(answer.ids), answer.scope);
  const auto list = place_and_advice(answer);
  return fmt::format("\n{}{}\n{}{}", label,
                     styled(answer.summary, TextStyle::prose, answer.variable),
                     list.empty() ? "" : "\n", list);
}

std::string render(const Heading& heading) {
  return fmt::format("\n### {}\n", heading.title);
}

std::string render(const Overview& overview) {
  auto commands = overview.commands;
  for (auto& command : commands) command = excerpt(command, max_command_size);
  auto markup = code_block(commands) + (overview.facts.empty() ? "" : "\n");
  for (const auto& fact : overview.facts) {
    markup += fmt::format("- **{}:** {}\n", fact.label, styled(fact.value, fact.style));
  }
  return markup;
}

std::string render(const Paragraph& paragraph) {
  const auto label = paragraph.label.empty() ? "" : "**" + paragraph.label + "** ";
  return '\n' + label + prose(paragraph.text) + '\n';
}

std::string render(const Section& section) {
  if (section.empty()) return {};
  BoundedText body(max_section_size);
  for (const auto& text : section.paragraphs)
    body.add('\n' + styled(text, TextStyle::prose) + '\n');
  if (!section.lines.empty()) body.add(code_block(section.lines));
  return fmt::format("\n### {}\n{}", section.title, body.text());
}

std::string render(const Table& table) {
  if (table.row_count() == 0) return {};
  std::string titles = "|";
  std::string rule = "|";
  for (const auto& column : table.columns) {
    titles += fmt::format(" {} |", column.title);
    rule += column.style == TextStyle::number ? " ---: |" : " --- |";
  }
  BoundedText rows(max_table_size);
  for (std::size_t at = 0; at < table.row_count(); ++at) {
    std::string row = "|";
    for (const auto& column : table.columns) {
      row += fmt::format(" {} |", backslash_escape(styled(column.cells[at], column.style), "|"));
    }
    rows.add(row + '\n');
  }
  return fmt::format("\n### {}\n\n{}.\n\n{}\n{}\n{}", table.title, prose(table.caption), titles,
                     rule, rows.text());
}

std::string render(const FindingList::Item& finding) {
  const Answer& answer = finding.answer;
  const auto holder = excerpt(finding.holder.value_or(""), max_sentence_size);
  auto markup = fmt::format("\n#### {}: {}, {}{}\n\n", code(answer.ids), finding.severity,
                            finding.confidence, answer.scope);
  if (!finding.leads_report) {
    markup += styled(answer.summary, TextStyle::prose, answer.variable) + "\n\n";
    markup += place_and_advice(answer);
  }
  if (finding.holder) markup += "- **Held by:** " + code(holder) + '\n';
  for (const auto& evidence : finding.evidence) {
    markup += "- " + styled(evidence, TextStyle::prose, holder) + '\n';
  }
  return markup;
}

std::string render(const FindingList& findings) {
  BoundedText list(max_findings_size);
  for (const auto& finding : findings.items) list.add(render(finding));
  return list.text();
}

std::string render(const StackedBar& bar) {
  return fmt::format("\n{}:\n{}", plain(excerpt(bar.caption, max_name_size)),
                     code_block(draw_in_text(bar)));
}

std::string render(const Chart& /*chart*/) {
  return {};
}

std::string render(const EnvironmentInfo& environment) {
  std::string markup = "\n### Environment\n";
  for (const auto& [title, entries] : environment.groups) {
    BoundedText list(max_list_size);
    for (const auto& [key, value] : entries) {
      list.add(fmt::format("- {}: {}\n", plain(excerpt(key, max_name_size)),
                           styled(value, TextStyle::code)));
    }
    markup += fmt::format("\n**{}**\n\n{}", title, entries.empty() ? "None.\n" : list.text());
  }
  if (environment.notices.empty()) return markup;
  BoundedText list(max_list_size);
  for (const auto& text : environment.notices)
    list.add("- " + styled(text, TextStyle::prose) + '\n');
  return markup + "\n**Notices**\n\n" + list.text();
}

}  // namespace
}  // namespace lowtide::markdown

std::string lowtide::render_markdown(const Document& document) {
  auto markup = "## " + document.title + '\n';
  if (!document.conclusion.empty()) markup += '\n' + markdown::prose(document.conclusion) + '\n';
  for (const Block& block : document.blocks) {
    markup += std::visit([](const auto& one) { return markdown::render(one); }, block);
  }
  return markup;
}
