#include "report/run/documents.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "report/document/prose.h"
#include "report/endings/ending_text.h"
#include "report/render/text.h"
#include "report/run/blocks.h"
#include "report/run/sentences.h"
#include "report/run/tables.h"

namespace lowtide {
namespace {

constexpr const char* column_legend =
    "The total is the anonymous and shared memory of the process tree, each page counted once. "
    "File cache is the machine's or the cgroup's, and the kernel can drop it. Summed RSS counts a "
    "shared page once for each process; PSS divides it among them; USS leaves it out. A dash is "
    "unknown.";

void add_action_sections(Document& document, const RunSummary& summary) {
  const Attempt last = summary.last_attempt();
  document.add(attempts_section(summary.earlier_attempts, last));
  document.add(rescue_section(last));
  if (summary.header.fix) document.add(fixes_section(summary.all_fixes()));
}

bool ended_badly(const Ending& ending) {
  if (ending.outcome == Outcome::running || ending.outcome == Outcome::stopped) return false;
  return ending.outcome != Outcome::exited || ending.exit_code.value_or(0) != 0;
}

Overview page_overview(const RunSummary& summary) {
  Overview overview{.commands = {shell_join(summary.header.command)}};
  auto& facts = overview.facts;
  facts.push_back({.label = "Outcome",
                   .value = describe_outcome(summary.ending),
                   .detail = time_and_work(summary),
                   .is_problem = ended_badly(summary.ending)});
  facts.push_back({"Peak memory", summary.peak ? format_size(summary.peak->bytes) : "Unknown",
                   peak_context(summary)});
  if (const auto gpu = summary.gpu_peak) {
    facts.push_back({"GPU peak", format_size(*gpu), "on the device"});
  }
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    facts.push_back({"Swap peak", format_size(swap), "beside the total"});
  }
  return overview;
}

std::string host_and_start(const Header& header) {
  const auto host = header.system.find("host");
  return host == header.system.end() ? header.started : host->second + " · " + header.started;
}

}  // namespace

Document terminal_document(const RunSummary& summary, const Diagnosis& diagnosis,
                           bool with_notices) {
  constexpr std::ptrdiff_t screen_lines = 24;
  constexpr std::ptrdiff_t table_frame_lines = 3;  // the caption, the titles and an empty line
  constexpr std::size_t max_ranks_shown = 8;
  const auto command = fmt::format("{}", fmt::join(summary.header.command, " "));
  Headline headline = diagnosis_headline(summary, diagnosis);
  // The title adds something only where notes alone might be taken for problems.
  if (diagnosis.findings.empty() || diagnosis.has_problem()) headline.title.clear();

  Document document;
  document.add(
      Overview{{excerpt(command, text_columns - 2)},  // after "$ "
               {{"Ending", ending_sentence(summary)}, {"Memory", peak_sentences(summary)}}});
  document.add(ending_section(summary));
  document.add(last_seconds_table(summary, 6));
  add_action_sections(document, summary);
  const auto memory_table_at = std::ssize(document.blocks);
  document.add(node_table(diagnosis, max_ranks_shown, true));
  document.add(rank_table(diagnosis, max_ranks_shown));
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  document.add(headline);
  document.add(finding_list(diagnosis));
  document.add(environment_info(summary));

  // The memory table gets the lines that are left. The notices always count, so that the table is
  // the same with and without them.
  const auto used = std::ranges::count(render_text(document), '\n') + table_frame_lines;
  const auto rows = static_cast<std::size_t>(std::max<std::ptrdiff_t>(screen_lines - used, 4));
  if (!with_notices) document.blocks.pop_back();
  document.blocks.emplace(document.blocks.begin() + memory_table_at, memory_table(summary, rows));
  return document;
}

Document issue_document(const RunSummary& summary, const Diagnosis& diagnosis) {
  Document document{.title = "Memory report from lowtide"};
  document.add(Overview{
      {shell_join(summary.header.command)},
      {{"Ending", ending_sentence(summary)},
       {"Memory", peak_sentences(summary)},
       {.label = "OOM kills", .value = describe_oom_kills(summary), .style = TextStyle::prose}}});
  document.add(ending_section(summary));
  document.add(last_seconds_table(summary, 12));
  add_action_sections(document, summary);
  document.add(diagnosis_headline(summary, diagnosis));
  document.add(finding_list(diagnosis));
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  document.add(node_table(diagnosis, 12, false));
  document.add(rank_table(diagnosis, 16));
  document.add(memory_table(summary, 50));
  document.add(validation_table(summary, 30));
  document.add(process_table(summary, 24));
  document.add(Paragraph{.text = column_legend});
  document.add(environment_info(summary));
  return document;
}

Document page_document(const RunSummary& summary, const Diagnosis& diagnosis) {
  constexpr std::size_t max_rows = 200;
  Document document{.title = diagnosis_title(diagnosis), .byline = host_and_start(summary.header)};
  document.add(diagnosis_headline(summary, diagnosis));
  document.add(page_overview(summary));
  if (Section ending = ending_section(summary); !ending.empty()) {
    document.add(std::move(ending));
  } else if (ended_badly(summary.ending)) {
    document.add(Paragraph{"Was it an OOM kill?", describe_oom_kills(summary)});
  }
  add_action_sections(document, summary);
  document.add(finding_list(diagnosis));
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  document.add(Chart{[&](const TextSink& write) { write_chart_data(write, summary, diagnosis); }});
  document.add(node_table(diagnosis, max_rows, true));
  document.add(rank_table(diagnosis, max_rows));
  document.add(last_seconds_table(summary, max_rows));
  document.add(memory_table(summary, max_rows));
  document.add(validation_table(summary, max_rows));
  document.add(process_table(summary, max_rows));
  if (summary.last_sample) document.add(Paragraph{.text = column_legend});
  document.add(environment_info(summary));
  return document;
}

}  // namespace lowtide
