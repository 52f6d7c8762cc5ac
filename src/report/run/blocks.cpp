#include "report/run/blocks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "monitor/recording/codec.h"
#include "report/document/prose.h"
#include "report/endings/ending_text.h"
#include "report/findings/finding_text.h"
#include "report/run/sentences.h"

namespace lowtide {
namespace {

/// ", on rank 3 of node 1". Empty unless the finding is of one rank or node alone.
std::string rank_and_node(const Finding& finding) {
  const auto node = finding.node ? fmt::format("node {}", *finding.node) : "";
  if (!finding.rank) return node.empty() ? "" : ", on " + node;
  return fmt::format(", on rank {}{}{}", *finding.rank, node.empty() ? "" : " of ", node);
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

const char* watching_mode(const Header& header) {
  if (header.attached) return "attached, from outside";
  return header.probe ? "with the probe" : "with no probe";
}

EnvironmentInfo::Group machine_group(const RunSummary& summary) {
  const Header& header = summary.header;
  const auto& limit = summary.limit;
  EnvironmentInfo::Group group{
      "Machine",
      {{"limit", limit ? fmt::format("{} ({})", format_size(limit->bytes), name_of(limit->source))
                       : "unknown"},
       {"memory", size_or_unknown(header.memory)},
       {"swap", size_or_unknown(header.swap)},
       {"/dev/shm", size_or_unknown(header.dev_shm)},
       {"CPUs", header.cpus > 0 ? std::to_string(header.cpus) : "unknown"}}};
  for (const auto& gpu : std::views::values(summary.gpus)) {
    group.entries.emplace_back("GPU", fmt::format("{}, {}", gpu.name, size_or_unknown(gpu.total)));
  }
  if (!header.started.empty()) group.entries.emplace_back("started", header.started);
  group.entries.emplace_back("watched", watching_mode(header));
  return group;
}

EnvironmentInfo::Group versions_group(const RunSummary& summary) {
  EnvironmentInfo::Group group{"Versions", {summary.versions.begin(), summary.versions.end()}};
  const auto& system = summary.header.system;
  for (const char* name : {"kernel", "glibc"}) {
    if (system.contains(name)) group.entries.emplace_back(name, system.at(name));
  }
  if (!summary.versions.contains("lowtide")) {
    group.entries.emplace_back("lowtide", summary.header.lowtide);
  }
  return group;
}

}  // namespace

Headline diagnosis_headline(const RunSummary& summary, const Diagnosis& diagnosis) {
  const auto tone = diagnosis.window ? Headline::Tone::good : Headline::Tone::unknown;
  return {diagnosis_title(diagnosis), no_growth_remark(summary, diagnosis),
          diagnosis.has_problem() ? Headline::Tone::problem : tone};
}

FindingList finding_list(const Diagnosis& diagnosis) {
  FindingList list;
  for (const Finding& finding : diagnosis.findings) {
    auto text = text_of(finding);
    list.items.push_back(
        {.cause = name_of(finding.cause),
         .severity = name_of(finding.severity),
         .confidence = name_of(finding.confidence),
         .is_problem = finding.severity == Severity::problem,
         .where = rank_and_node(finding),
         .size = format_size(finding.bytes) + (finding.on_gpu ? " on the GPU" : ""),
         .holder = finding.holder,
         .summary = std::move(text.summary),
         .evidence = std::move(text.evidence),
         .remedy = std::move(text.remedy)});
  }
  return list;
}

Section ending_section(const RunSummary& summary) {
  constexpr std::size_t max_quote_size = 280;
  const auto found = explain_ending(summary);
  if (!found) return {};
  const auto text = text_of(*found);
  Section section{
      .title = fmt::format("{} ({})", found->fatal ? "Why it ended" : "What it went through",
                           name_of(found->cause)),
      .paragraphs = {text.summary},
      .lines_are_log = true};
  if (!text.evidence.empty()) {
    section.paragraphs.push_back(fmt::format("{}", fmt::join(text.evidence, " ")));
  }
  if (!text.remedy.empty()) section.paragraphs.push_back(text.remedy);
  for (const auto& line : text.quotes) section.lines.push_back(excerpt(line, max_quote_size));
  return section;
}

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

EnvironmentInfo environment_info(const RunSummary& summary) {
  const auto& settings = summary.header.settings;
  return {.groups = {machine_group(summary),
                     versions_group(summary),
                     {"Memory settings", {settings.begin(), settings.end()}}},
          .notices = summary.notices};
}

}  // namespace lowtide
