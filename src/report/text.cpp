#include "report/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "report/actions.h"
#include "report/ending.h"
#include "report/prose.h"
#include "report/ranks.h"
#include "report/run_tables.h"
#include "report/text_layout.h"
#include "report/wording.h"

namespace lowtide {
namespace {

constexpr std::ptrdiff_t screen_height = 24;
constexpr std::size_t most_ranks_shown = 8;

std::string command_line(const Header& header) {
  return excerpt(fmt::format("$ {}", fmt::join(header.command, " ")), line_width) + '\n';
}

std::string the_verdict(const RunSummary& summary, const Verdict& verdict) {
  const bool only_notes = !verdict.findings.empty() && !verdict.has_problem();
  auto text = paragraph((only_notes ? wording::headline(verdict) + ". " : "") +
                        wording::absence_of_growth(summary, verdict));
  for (const auto& finding : verdict.findings) {
    const bool is_problem = finding.severity == Severity::problem;
    const bool is_first = &finding == &verdict.findings.front();  // other formats have all of it
    text += wrapped(fmt::format("{} ({}){}: {}", is_problem ? "PROBLEM" : "Note", finding.cause,
                                wording::whereabouts(finding), finding.summary));
    if (is_first) text += paragraph(fmt::format("{}", fmt::join(finding.evidence, " ")), "  ");
    if (is_first || is_problem) text += paragraph(finding.remedy, "  ");
  }
  return text;
}

}  // namespace

std::string text_report(const RunSummary& summary, const Verdict& verdict) {
  const auto head =
      command_line(summary.header) + wrapped(wording::how_it_ended(summary)) +
      wrapped(wording::the_peak(summary)) + '\n' + laid_out(passages_on_ending(summary)) +
      aligned(last_seconds_table(summary, 6)) + laid_out(passages_on_actions(summary));
  const auto foot = aligned(node_table(verdict, most_ranks_shown, true)) +
                    aligned(rank_table(verdict, most_ranks_shown)) +
                    laid_out(passages_on_ranks(verdict)) + the_verdict(summary, verdict);
  const auto taken = std::ranges::count(head + foot + text_notices(summary), '\n') + 3;
  const auto rows = std::max<std::ptrdiff_t>(screen_height - taken, 4);
  return head + aligned(memory_table(summary, static_cast<std::size_t>(rows))) + foot;
}

std::string text_notices(const RunSummary& summary) {
  if (summary.notices.empty()) return {};
  return wrapped(fmt::format("Notices: {}.", fmt::join(summary.notices, " | ")));
}

}  // namespace lowtide
