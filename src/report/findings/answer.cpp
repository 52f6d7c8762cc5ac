#include "report/findings/answer.h"

#include "report/findings/cause_text.h"
#include "report/findings/holder_names.h"

namespace lowtide {
namespace {

/// ", on rank 3 of node 1". Empty unless the finding is of one rank or node alone.
std::string rank_and_node(const Finding& finding) {
  const auto node = finding.node ? fmt::format("node {}", *finding.node) : "";
  if (!finding.rank) return node.empty() ? "" : ", on " + node;
  return fmt::format(", on rank {}{}{}", *finding.rank, node.empty() ? "" : " of ", node);
}

}  // namespace

Answer answer_of(const Finding& finding) {
  CauseText text = text_of(finding);
  return {
      .tone = finding.severity == Severity::problem ? Answer::Tone::problem : Answer::Tone::note,
      .ids = std::string(name_of(finding.cause)),
      .scope = rank_and_node(finding),
      .summary = std::move(text.summary),
      .variable = variable_in(finding.holder.value_or("")),
      .location = finding.location,
      .source = finding.source,
      .change = std::move(text.remedy),
      .setting = std::move(text.setting),
      .saving = std::move(text.saving)};
}

FindingList::Item item_of(const Finding& finding) {
  const auto size = format_size(finding.bytes) + (finding.on_gpu ? " on the GPU" : "");
  return {.answer = answer_of(finding),
          .severity = name_of(finding.severity),
          .confidence = name_of(finding.confidence),
          .size = is_about_inputs(finding.cause) ? "" : size,
          .holder = finding.holder,
          .evidence = text_of(finding).evidence};
}

}  // namespace lowtide
