#include "report/text_layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "report/prose.h"

namespace lowtide {

std::string wrapped(std::string_view text, std::string_view indent) {
  const auto safe = printable(text);
  std::string lines(indent);
  std::size_t column = indent.size();
  for (const auto word : split(safe)) {
    if (column > indent.size()) {
      const bool fits = column + 1 + word.size() <= line_width;
      lines += fits ? " " : fmt::format("\n{}", indent);
      column = fits ? column + 1 : indent.size();
    }
    lines += word;
    column += word.size();
  }
  return lines + '\n';
}

std::string aligned(const Table& table) {
  if (table.height() == 0) return {};
  std::vector<std::string> lines(table.height() + 1);
  for (const auto& [title, kind, cells] : table.columns) {
    std::vector shown{title};
    for (const auto& cell : cells) shown.push_back(excerpt(cell, line_width));
    const auto width = std::ranges::max(shown, {}, &std::string::size).size();
    for (std::size_t at = 0; at < lines.size(); ++at) {
      lines[at] += kind == Table::Kind::number ? fmt::format("{:>{}}  ", shown[at], width)
                                               : fmt::format("{:<{}}  ", shown[at], width);
    }
  }
  for (auto& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return fmt::format("{}:\n{}\n\n", printable(table.caption), fmt::join(lines, "\n"));
}

std::string paragraph(std::string_view text, std::string_view indent) {
  return trim(text).empty() ? "" : wrapped(text, indent);
}

std::string laid_out(const std::vector<Passage>& passages) {
  std::string text;
  for (const auto& [title, paragraphs, code, is_quotation] : passages) {
    text += title + ":\n";
    for (const auto& one : paragraphs) text += paragraph(one, "  ");
    for (const auto& line : code) text += "    " + printable(line) + '\n';
    text += '\n';
  }
  return text;
}

}  // namespace lowtide
