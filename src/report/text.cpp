#include "report/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "report/actions.h"
#include "report/ending.h"
#include "report/prose.h"
#include "report/table.h"
#include "report/wording.h"

namespace lowtide {
namespace {

constexpr std::size_t line_width = 80;
constexpr std::ptrdiff_t screen_height = 24;

std::string wrapped(std::string_view text, std::string_view indent = "") {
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

std::string command_line(const Header& header) {
  return excerpt(fmt::format("$ {}", fmt::join(header.command, " ")), line_width) + '\n';
}

/// A caption, then right-aligned columns, then an empty line.
std::string aligned(const Table& table) {
  if (table.height() == 0) return {};
  std::vector<std::string> lines(table.height() + 1);
  for (const auto& [title, kind, cells] : table.columns) {
    const auto width =
        std::max(title.size(), std::ranges::max(cells, {}, &std::string::size).size());
    for (std::size_t at = 0; at < lines.size(); ++at) {
      lines[at] += fmt::format("{}{:>{}}", lines[at].empty() ? "" : "  ",
                               at == 0 ? title : cells[at - 1], width);
    }
  }
  return fmt::format("{}:\n{}\n\n", table.caption, fmt::join(lines, "\n"));
}

std::string paragraph(std::string_view text, std::string_view indent = "") {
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

std::string the_verdict(const Account& account, const Verdict& verdict) {
  const bool only_notes = !verdict.findings.empty() && !verdict.has_problem();
  auto text = paragraph((only_notes ? wording::headline(verdict) + ". " : "") +
                        wording::absence_of_growth(account, verdict));
  for (const auto& finding : verdict.findings) {
    const bool is_problem = finding.severity == Severity::problem;
    const bool is_first = &finding == &verdict.findings.front();  // other formats have all of it
    text += wrapped(fmt::format("{} ({}): {}", is_problem ? "PROBLEM" : "Note", finding.cause,
                                finding.summary));
    if (is_first) text += paragraph(fmt::format("{}", fmt::join(finding.evidence, " ")), "  ");
    if (is_first || is_problem) text += paragraph(finding.remedy, "  ");
  }
  return text;
}

}  // namespace

std::string text_report(const Account& account, const Verdict& verdict) {
  const auto head =
      command_line(account.header) + wrapped(wording::how_it_ended(account)) +
      wrapped(wording::the_peak(account)) + '\n' + laid_out(passages_on_ending(account)) +
      aligned(last_seconds_table(account, 6)) + laid_out(passages_on_actions(account));
  const auto foot = the_verdict(account, verdict);
  const auto taken = std::ranges::count(head + foot + text_notices(account), '\n') + 3;
  const auto rows = std::max<std::ptrdiff_t>(screen_height - taken, 4);
  return head + aligned(memory_table(account, static_cast<std::size_t>(rows))) + foot;
}

std::string text_notices(const Account& account) {
  if (account.notices.empty()) return {};
  return wrapped(fmt::format("Notices: {}.", fmt::join(account.notices, " | ")));
}

}  // namespace lowtide
