#include "report/markdown.h"

#include <fmt/format.h>

#include "base/text.h"
#include "monitor/diagnose/explanation.h"
#include "report/actions.h"
#include "report/ending.h"
#include "report/environment.h"
#include "report/markdown_escape.h"
#include "report/markdown_layout.h"
#include "report/prose.h"
#include "report/ranks.h"
#include "report/run_tables.h"
#include "report/wording.h"

namespace lowtide::markdown {
namespace {

std::string overview(const RunSummary& summary) {
  return fmt::format("{}\n- **Ending:** {}\n- **Memory:** {}\n- **OOM kills:** {}\n",
                     code_block({excerpt(shell_line(summary.header.command), longest_command)}),
                     words(wording::how_it_ended(summary)),
                     words(excerpt(wording::the_peak(summary), longest_sentence)),
                     prose(excerpt(account_of_kills(summary), longest_sentence)));
}

std::string finding_section(const Finding& finding) {
  const auto holder = excerpt(finding.holder.value_or(""), longest_sentence);
  const auto sentence = [&](const std::string& text) {
    return prose(excerpt(text, longest_sentence), holder);
  };
  auto markup = fmt::format("\n#### {}: {}, {}{}\n\n{}\n\n", name(finding.cause),
                            name_of(finding.severity), name_of(finding.confidence),
                            wording::whereabouts(finding), sentence(finding.summary));
  if (finding.holder) markup += fmt::format("- **Held by:** {}\n", code(holder));
  for (const auto& evidence : finding.evidence) markup += fmt::format("- {}\n", sentence(evidence));
  if (!finding.remedy.empty())
    markup += fmt::format("- **Remedy:** {}\n", sentence(finding.remedy));
  return markup;
}

std::string verdict_section(const RunSummary& summary, const Verdict& verdict) {
  auto markup = fmt::format("\n### {}\n", wording::headline(verdict));
  if (const auto text = wording::absence_of_growth(summary, verdict); !text.empty()) {
    markup += fmt::format("\n{}\n", words(text));
  }
  std::vector<std::string> findings;
  findings.reserve(verdict.findings.size());
  for (const auto& finding : verdict.findings) findings.push_back(finding_section(finding));
  return markup + fitted(findings, room_for_findings);
}

std::string rank_sections(const Verdict& verdict) {
  return passage_sections(passages_on_ranks(verdict)) +
         table_section(node_table(verdict, 12, false)) + table_section(rank_table(verdict, 16));
}

std::string environment_section(const RunSummary& summary) {
  std::string markup = "\n### Environment\n";
  for (const auto& [title, entries] : environment_of(summary)) {
    std::vector<std::string> lines;
    lines.reserve(entries.size());
    for (const auto& [key, value] : entries) {
      lines.push_back(fmt::format("- {}: {}\n", words(excerpt(key, longest_name)), name(value)));
    }
    markup += fmt::format("\n**{}**\n\n{}", title,
                          lines.empty() ? "None.\n" : fitted(lines, room_for_list));
  }
  if (summary.notices.empty()) return markup;
  std::vector<std::string> lines;
  lines.reserve(summary.notices.size());
  for (const auto& notice : summary.notices) {
    lines.push_back(fmt::format("- {}\n", prose(excerpt(notice, longest_sentence))));
  }
  return markup + "\n**Notices**\n\n" + fitted(lines, room_for_list);
}

}  // namespace
}  // namespace lowtide::markdown

std::string lowtide::markdown_report(const RunSummary& summary, const Verdict& verdict) {
  using namespace markdown;
  return fmt::format(
      "## Memory report from lowtide\n\n{}{}{}{}{}{}{}{}{}\n{}\n{}", overview(summary),
      passage_sections(passages_on_ending(summary)), table_section(last_seconds_table(summary, 12)),
      passage_sections(passages_on_actions(summary)), verdict_section(summary, verdict),
      rank_sections(verdict), table_section(memory_table(summary, 50)),
      table_section(validation_table(summary, 30)), table_section(process_table(summary, 24)),
      words(wording::column_key), environment_section(summary));
}
