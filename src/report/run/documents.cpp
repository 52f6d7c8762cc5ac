#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>
#include <set>

#include "monitor/recording/codec.h"
#include "report/document/prose.h"
#include "report/findings/answer.h"
#include "report/findings/cause_text.h"
#include "report/gpu/gpu_report.h"
#include "report/render/screen.h"
#include "report/run/rescues.h"
#include "report/run/run_answer.h"
#include "report/run/run_report.h"

// Which blocks each format of a run's report has, and in which order.
namespace lowtide {
namespace {

constexpr const char* column_legend =
    "The total is the anonymous and shared memory of the process tree, each page counted once. "
    "File cache is the machine's or the cgroup's, and the kernel can drop it. Summed RSS counts a "
    "shared page once for each process; PSS divides it among them; USS leaves it out. A dash is "
    "unknown.";

constexpr const char* windows_column_legend =
    "The total is the private working sets and the shared memory of the process tree, so it leaves "
    "out what is in the page file. Summed RSS counts a shared page once for each process; PSS "
    "divides it among them; USS leaves it out. A dash is unknown.";

Paragraph legend_for(const Header& header) {
  return {.text = header.os == Os::windows ? windows_column_legend : column_legend};
}

/// Adds the first few `sentences` as paragraphs, and counts the rest.
void add_first_few(Section& section, std::vector<std::string> sentences) {
  constexpr std::size_t max_shown = 4;
  if (sentences.size() > max_shown) {
    sentences[max_shown] = omission_note(sentences.size() - max_shown);
    sentences.resize(max_shown + 1);
  }
  section.paragraphs.insert(section.paragraphs.end(), sentences.begin(), sentences.end());
}

FindingList finding_list(const Diagnosis& diagnosis, const RunAnswer& run) {
  FindingList list;
  for (const Finding& finding : diagnosis.findings) {
    list.items.push_back(item_of(finding));
    list.items.back().leads_report = &finding == run.finding;
  }
  return list;
}

/// Why the job ended, or what it survived, without what the answer has said.
Section ending_section(const RunAnswer& run) {
  constexpr std::size_t max_quote_size = 280;
  if (!run.ending) return {};
  const auto text = text_of(*run.ending);
  Section section{
      .title = fmt::format("{} ({})", run.ending->fatal ? "Why it ended" : "What it went through",
                           name_of(run.ending->cause)),
      .paragraphs = {fmt::format("{}", fmt::join(text.evidence, " "))},
      .lines_are_log = true};
  if (!run.tells_ending) {
    section.paragraphs = {text.summary, section.paragraphs.front(), text.all_remedies()};
  }
  std::erase(section.paragraphs, "");
  for (const auto& line : text.quotes) section.lines.push_back(excerpt(line, max_quote_size));
  return section;
}

/// Which node the rest of the report covers, and why other nodes ended.
Section nodes_section(const Diagnosis& diagnosis) {
  const auto& nodes = diagnosis.nodes;
  Section section{.title = "Several nodes"};
  std::vector<std::string> endings;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (nodes[at].is_shown) {
      section.paragraphs.push_back(
          fmt::format("The findings and ranks are those of all {} nodes. The rest is of node {}, "
                      "which came nearest its limit.",
                      nodes.size(), at));
    } else if (const auto& why = nodes[at].explanation) {
      endings.push_back(
          fmt::format("Node {} ({}): {}", at, name_of(why->cause), text_of(*why).summary));
    }
  }
  add_first_few(section, endings);
  return section;
}

Section differing_ranks_section(const Diagnosis& diagnosis) {
  std::vector<std::string> differences;
  for (const Rank& rank : diagnosis.ranks) {
    if (const auto text = describe_difference(rank)) differences.push_back(*text);
  }
  Section section{.title = differences.size() == 1 ? "A rank that differs" : "Ranks that differ"};
  add_first_few(section, differences);
  return section;
}

void add_action_sections(Document& document, const RunSummary& summary) {
  const Attempt last = summary.last_attempt();
  document.add(attempts_section(summary.earlier_attempts, last));
  // An attempt that was ended for starting over has saved nothing.
  const bool is_cut_short = last.ending.outcome == Outcome::rescued && !last.actions.alarm &&
                            last.steps.value_or(0) == 0 && !summary.earlier_attempts.empty();
  document.add(rescue_section(is_cut_short ? summary.earlier_attempts.back() : last));
  if (summary.header.fix) document.add(fixes_section(summary.all_fixes()));
  if (summary.header.watch_inputs) document.add(inputs_section(summary.inputs));
}

std::string host_and_start(const Header& header) {
  const auto host = header.system.find("host");
  return host == header.system.end() ? header.started : host->second + " · " + header.started;
}

/// The ids of the problems that the answer leaves out.
std::set<std::string_view> other_problems(const Diagnosis& diagnosis, const RunAnswer& run) {
  std::set<std::string_view> ids;
  for (const Finding& finding : diagnosis.findings) {
    const bool is_other = finding.severity == Severity::problem && &finding != run.finding;
    if (is_other) ids.insert(name_of(finding.cause));
  }
  return ids;
}

/// The sentences behind the answer: the finding's, and then the ending's.
std::vector<std::string> evidence_of(const RunAnswer& run) {
  std::vector<std::string> sentences;
  if (run.finding != nullptr) sentences = text_of(*run.finding).evidence;
  if (run.ending && run.tells_ending) {
    std::ranges::move(text_of(*run.ending).evidence, std::back_inserter(sentences));
  }
  return sentences;
}

/// A finding other than the answer's, which a screen shows in full only if there is room.
struct OtherFinding {
  std::size_t slot = 0;
  Answer answer;
};

std::vector<OtherFinding> add_other_findings(Screen& screen, const Diagnosis& diagnosis,
                                             const RunAnswer& run) {
  std::vector<OtherFinding> others;
  for (const Finding& finding : diagnosis.findings) {
    if (&finding == run.finding) continue;
    const Answer full = answer_of(finding);
    const Answer brief{full.tone, full.ids, full.scope,
                       std::string(first_sentence(full.summary, full.variable))};
    others.push_back({screen.add_slot(FindingList{{{brief}}}), full});
  }
  return others;
}

}  // namespace

Document terminal_document(const RunSummary& summary, const Diagnosis& diagnosis,
                           bool with_notices) {
  constexpr std::size_t max_ranks_shown = 8;
  const auto run = RunAnswer::of(summary, diagnosis);
  const Section ending = ending_section(run);
  const auto evidence = evidence_of(run);
  const auto first_evidence = [&](std::size_t count) {
    return Paragraph{"Evidence:",
                     fmt::format("{}", fmt::join(evidence | std::views::take(count), " "))};
  };

  Document document;
  Screen screen(document);
  document.add(run.answer);
  const auto evidence_slot = screen.add_slot();
  const auto log_slot = screen.add_slot();
  document.add(terminal_overview(summary));
  const auto card_slot = screen.add_slot();
  const auto ending_slot = screen.add_slot(
      run.tells_ending || ending.empty() ? Section{}
                                         : Section{ending.title, {ending.paragraphs.front()}});
  const auto last_seconds_slot = screen.add_slot();
  add_action_sections(document, summary);
  const auto inventory_slot = screen.add_slot();
  const auto memory_slot = screen.add_slot();
  const auto node_table_slot = screen.add_slot();
  const auto rank_table_slot = screen.add_slot();
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  const auto others = add_other_findings(screen, diagnosis, run);
  // The notices always count, so that the rest is the same with and without them.
  document.add(environment_info(summary));
  if (screen.allow_overflow() && !run.answer.ids.empty()) {
    document.conclusion =
        fmt::format("In short ({}): {} See the top of this report.", run.answer.ids,
                    first_sentence(run.answer.summary, run.answer.variable));
  }

  const auto offer_log = [&] {
    if (run.tells_ending) screen.offer(log_slot, Section{.lines = ending.lines});
  };
  if (const auto gpu = GpuMemory::of(summary)) screen.offer(card_slot, card_bar(*gpu));
  if (run.ending && run.ending->cause == EndingCause::exception) offer_log();
  screen.offer_most(last_seconds_slot, 2, 6,
                    [&](std::size_t rows) { return last_seconds_table(summary, rows); });
  for (const auto& [slot, answer] : others) {
    const bool is_needed = answer.tone == Answer::Tone::problem || !diagnosis.has_problem();
    if (is_needed) screen.offer(slot, FindingList{{{answer}}});
  }
  screen.offer_most(evidence_slot, 1, evidence.size(), first_evidence);
  if (!run.tells_ending) screen.offer(ending_slot, ending);
  screen.offer(node_table_slot, node_table(diagnosis, max_ranks_shown, /*with_paths=*/true));
  screen.offer(rank_table_slot, rank_table(diagnosis, summary.wording(), max_ranks_shown));
  offer_log();
  screen.offer_most(inventory_slot, 1, 5,
                    [&](std::size_t rows) { return inventory_table(summary, rows); });
  screen.offer_most(memory_slot, 2, Screen::height / 2,
                    [&](std::size_t rows) { return memory_table(summary, rows); });
  if (!with_notices) document.blocks.pop_back();
  return document;
}

Document issue_document(const RunSummary& summary, const Diagnosis& diagnosis) {
  Document document{.title = "Memory report from lowtide"};
  const auto run = RunAnswer::of(summary, diagnosis);
  const auto gpu = GpuMemory::of(summary);
  document.add(run.answer);
  document.add(Heading{"Evidence"});
  document.add(issue_overview(summary));
  if (gpu) document.add(card_bar(*gpu));
  document.add(finding_list(diagnosis, run));
  document.add(ending_section(run));
  document.add(last_seconds_table(summary, 12));
  add_action_sections(document, summary);
  if (gpu) {
    document.add(option_table(*gpu));
    document.add(owner_table(*gpu, 12));
  }
  document.add(gpu_peak_table(summary.gpu, 12));
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  document.add(node_table(diagnosis, 12, /*with_paths=*/false));
  document.add(rank_table(diagnosis, summary.wording(), 16));
  document.add(inventory_table(summary, 12));
  document.add(memory_table(summary, 50));
  document.add(validation_table(summary, 30));
  document.add(process_table(summary, 24));
  document.add(legend_for(summary.header));
  document.add(environment_info(summary));
  return document;
}

Document page_document(const RunSummary& summary, const Diagnosis& diagnosis) {
  constexpr std::size_t max_rows = 200;
  const auto run = RunAnswer::of(summary, diagnosis);
  const auto gpu = GpuMemory::of(summary);
  Document document{.title = std::string(first_sentence(run.answer.summary, run.answer.variable)),
                    .byline = host_and_start(summary.header)};
  document.add(run.answer);
  if (const auto ids = other_problems(diagnosis, run); !ids.empty()) {
    document.add(
        Paragraph{"Also found:", fmt::format("`{}`, below the chart.", fmt::join(ids, "`, `"))});
  }
  if (gpu) document.add(card_bar(*gpu));
  document.add(Chart{[&](const TextSink& write) { write_chart_data(write, summary, diagnosis); }});
  document.add(inventory_table(summary, 8));
  document.add(Heading{"Evidence"});
  document.add(page_overview(summary));
  document.add(finding_list(diagnosis, run));
  document.add(ending_section(run));
  if (!run.ending && ended_badly(summary.ending)) {
    document.add(Paragraph{"Was it an OOM kill?", describe_oom_kills(summary)});
  }
  add_action_sections(document, summary);
  if (gpu) {
    document.add(option_table(*gpu));
    document.add(owner_table(*gpu, max_rows));
  }
  document.add(nodes_section(diagnosis));
  document.add(differing_ranks_section(diagnosis));
  document.add(gpu_peak_table(summary.gpu, max_rows));
  document.add(node_table(diagnosis, max_rows, /*with_paths=*/true));
  document.add(rank_table(diagnosis, summary.wording(), max_rows));
  document.add(last_seconds_table(summary, max_rows));
  document.add(memory_table(summary, max_rows));
  document.add(validation_table(summary, max_rows));
  document.add(process_table(summary, max_rows));
  if (summary.last_sample) document.add(legend_for(summary.header));
  document.add(environment_info(summary));
  return document;
}

}  // namespace lowtide
