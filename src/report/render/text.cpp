#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "report/document/prose.h"
#include "report/render/render.h"

namespace lowtide::plain_text {
namespace {

constexpr std::size_t max_command_size = 2'000;
constexpr std::string_view advice_indent = "           ";  // as wide as "  No code: "

std::string paragraph(std::string_view text, std::string_view indent = "") {
  return trim(text).empty() ? "" : wrap_text(text, indent);
}

/// A label, and then text whose lines all start in one column.
std::string labelled(std::string_view label, std::string_view text) {
  const auto start = fmt::format("  {}:", label);
  return wrap_text(text, advice_indent).replace(0, start.size(), start);
}

std::string render(const Answer& answer) {
  const char* severity = answer.tone == Answer::Tone::note ? "Note" : "PROBLEM";
  const auto label =
      answer.ids.empty() ? "" : fmt::format("{} ({}){}: ", severity, answer.ids, answer.scope);
  auto text = wrap_text(label + answer.summary);
  if (answer.location) text += labelled("Where", *answer.location);
  if (answer.source) text += std::string(advice_indent) + printable(*answer.source) + '\n';
  for (const auto& [name, advice] : answer.advice()) text += labelled(name, advice);
  return text + '\n';
}

std::string render(const Heading& /*heading*/) {
  return {};
}

std::string render(const Overview& overview) {
  std::string text;
  for (const auto& line : overview.commands) text += "$ " + excerpt(line, max_command_size) + '\n';
  for (const auto& fact : overview.facts) text += wrap_text(fact.value);
  return text + '\n';
}

std::string render(const Paragraph& block) {
  return paragraph(block.label + ' ' + block.text);
}

std::string render(const Section& section) {
  if (section.empty()) return {};
  std::string text = section.title.empty() ? "" : section.title + ":\n";
  for (const auto& one : section.paragraphs) text += paragraph(one, "  ");
  for (const auto& line : section.lines) text += "    " + printable(line) + '\n';
  return text + '\n';
}

std::string render(const Table& table) {
  if (table.row_count() == 0) return {};
  std::vector<std::string> lines(table.row_count() + 1);
  for (const auto& [title, style, cells] : table.columns) {
    std::vector shown{title};
    for (const auto& cell : cells) shown.push_back(excerpt(cell, text_columns));
    const auto width = std::ranges::max(shown, {}, &std::string::size).size();
    for (std::size_t at = 0; at < lines.size(); ++at) {
      lines[at] += style == TextStyle::number ? fmt::format("{:>{}}  ", shown[at], width)
                                              : fmt::format("{:<{}}  ", shown[at], width);
    }
  }
  for (auto& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return fmt::format("{}:\n{}\n\n", printable(table.caption), fmt::join(lines, "\n"));
}

std::string render(const FindingList& findings) {
  std::string text;
  for (const auto& finding : findings.items) {
    text += render(finding.answer);
    text.pop_back();  // the empty line
  }
  return text;
}

std::string render(const StackedBar& bar) {
  return fmt::format("{}{}\n\n", wrap_text(bar.caption + ':'), fmt::join(draw_in_text(bar), "\n"));
}

std::string render(const Chart& /*chart*/) {
  return {};
}

/// A screen has room only for the notices.
std::string render(const EnvironmentInfo& environment) {
  if (environment.notices.empty()) return {};
  return wrap_text(fmt::format("Notices: {}.", fmt::join(environment.notices, " | ")));
}

}  // namespace
}  // namespace lowtide::plain_text

namespace lowtide {

std::string render_text(const Document& document) {
  std::string text;
  for (const Block& block : document.blocks) {
    text += std::visit([](const auto& one) { return plain_text::render(one); }, block);
  }
  // The conclusion is not wrapped, so that `tail -n 1` gives all of it.
  if (!document.conclusion.empty()) return text + printable(document.conclusion) + '\n';
  if (text.ends_with("\n\n")) text.pop_back();
  return text;
}

std::vector<std::string> draw_in_text(const StackedBar& bar) {
  constexpr double width = text_columns - 2;
  const auto total = static_cast<double>(bar.total());
  std::vector<std::string> lines{"[", ""};
  Bytes so_far = 0;
  for (const auto& [label, symbol, bytes] : bar.parts) {
    so_far += bytes;
    const auto end = std::lround(width * static_cast<double>(so_far) / total);
    lines.front().resize(1 + static_cast<std::size_t>(end), symbol);
    const auto entry = fmt::format("{} {} {}", symbol, label, format_size(bytes));
    if (lines.back().size() + 2 + entry.size() > text_columns) lines.emplace_back();
    lines.back() += (lines.back().empty() ? " " : "  ") + entry;
  }
  lines.front() += ']';
  return lines;
}

std::string wrap_text(std::string_view text, std::string_view indent, std::size_t width) {
  const auto safe = printable(text);
  std::string lines(indent);
  std::size_t column = indent.size();
  for (const auto word : split(safe)) {
    if (column > indent.size()) {
      const bool fits = column + 1 + word.size() <= width;
      lines += fits ? " " : fmt::format("\n{}", indent);
      column = fits ? column + 1 : indent.size();
    }
    lines += word;
    column += word.size();
  }
  return lines + '\n';
}

}  // namespace lowtide
