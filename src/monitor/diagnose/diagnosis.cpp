#include "monitor/diagnose/diagnosis.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/gpu/findings.h"
#include "monitor/diagnose/gpu/spill.h"
#include "monitor/diagnose/inputs.h"
#include "monitor/diagnose/notebook.h"
#include "monitor/diagnose/overlaps.h"

namespace lowtide {
namespace {

// A detector leaves alone the growth and the holders that an earlier one has claimed, so those
// with the most specific evidence come first.
constexpr std::array detectors{
    find_backlog,
    find_step_spike,
    find_pinned_memory,
    find_worker_pileup,
    find_retained_batches,
    find_loader_queue,
    find_worker_copy_on_write,
    find_worker_growth,
    find_gpu_growth,
    find_repeated_model,
    find_retained_objects,
    find_uncollected_cycles,
    find_retained_graph,
    find_native_growth,
    find_growing_free_heap,
    find_forked_free_heap,
    find_gpu_fragmentation,
    find_duplicate_weights_in_validation,
    find_save_spike,
    find_load_spike,
    find_validation_spike,
    find_duplicate_weights_in_training,
    find_idle_weights,
    find_file_cache,
    find_unexplained_growth,
};

/// Keeps one finding for each cause and holder: that of the latest attempt, unless that attempt
/// was too brief to show as much.
void add_earlier_finding(std::vector<Finding>& findings, Finding earlier, std::int64_t attempt) {
  earlier.attempt = attempt;
  earlier.time_to_limit.reset();
  if (earlier.growth) earlier.growth->forecast.reset();
  const auto same = std::ranges::find_if(findings, [&](const Finding& later) {
    return later.cause == earlier.cause && later.holder == earlier.holder;
  });
  const auto weakness = [](const Finding& finding) {
    return std::pair(finding.severity, !finding.bytes_per_second);
  };
  if (same == findings.end()) {
    findings.push_back(std::move(earlier));
  } else if (weakness(earlier) < weakness(*same)) {
    *same = std::move(earlier);
  }
}

/// Censuses that are not at steps also see a job read its data, and its batches vary in size.
bool is_ordinary_work(const Finding& finding) {
  constexpr Seconds min_duration = 2.5;
  if (!finding.census_growth || finding.last_climb) return false;
  const auto kind = finding.seen ? finding.seen->holder.kind : std::nullopt;
  return finding.to - finding.from < min_duration || kind == "tensor" || kind == "ndarray";
}

void quote_locations(std::vector<Finding>& findings, const TextMap& source_lines) {
  for (Finding& finding : findings) {
    const auto line = source_lines.find(finding.location.value_or(""));
    if (line != source_lines.end()) finding.source = line->second;
  }
}

}  // namespace

void RunHistory::add(const Record& record) {
  const auto* header = std::get_if<Header>(&record);
  if (header == nullptr || !header->restarts) {
    summary.add(record);
    return;
  }
  auto findings = diagnose_last_attempt(summary).findings;
  summary.add(record);
  earlier_findings.resize(summary.earlier_attempts.size());  // the summary bounds that number
  earlier_findings.back() = std::move(findings);
}

Node Node::of(const RunSummary& summary) {
  return {.recording = recording_file_name,
          .header = summary.header,
          .last_attempt = summary.last_attempt(),
          .attempts = summary.earlier_attempts.size() + 1,
          .limit = summary.limit,
          .gpus = summary.gpus,
          .explanation = explain_ending(summary)};
}

bool Diagnosis::has_problem() const {
  return !findings.empty() && findings.front().severity == Severity::problem;
}

void sort_largest_first(std::vector<Finding>& findings) {
  std::ranges::sort(findings, {}, [](const Finding& finding) {
    return std::tuple(finding.severity, !finding.is_main_cause, finding.cause == Cause::file_cache,
                      finding.cause == Cause::unexplained_growth, -finding.bytes);
  });
}

Diagnosis diagnose_last_attempt(const RunSummary& summary) {
  Diagnosis diagnosis{.window = Window::of(summary)};
  DiagnosisContext context(summary, diagnosis.window);
  for (const auto detect : detectors) detect(context);
  attribute_to_ranks(context);
  merge_overlaps(context.findings, summary);
  explain_last_climb(context);
  if (!summary.wording().has_epochs) std::erase_if(context.findings, is_ordinary_work);
  diagnosis.findings = std::move(context.findings);
  add_gpu_findings(diagnosis.findings, summary);
  add_notebook_findings(diagnosis.findings, summary);
  std::ranges::move(find_input_faults(summary), std::back_inserter(diagnosis.findings));
  if (auto spill = find_gpu_spill(summary)) diagnosis.findings.push_back(std::move(*spill));
  for (Finding& finding : diagnosis.findings) {
    finding.in_training = summary.trains();
    finding.os = summary.header.os;
  }
  quote_locations(diagnosis.findings, summary.source_lines);
  sort_largest_first(diagnosis.findings);
  return diagnosis;
}

Diagnosis diagnose(const RunHistory& history) {
  Diagnosis diagnosis = diagnose_last_attempt(history.summary);
  for (auto attempt = history.earlier_findings.size(); attempt > 0; --attempt) {
    for (const Finding& finding : history.earlier_findings[attempt - 1]) {
      add_earlier_finding(diagnosis.findings, finding, static_cast<std::int64_t>(attempt));
    }
  }
  sort_largest_first(diagnosis.findings);
  diagnosis.ranks = ranks_of(history.summary, diagnosis.window);
  mark_outliers(diagnosis.ranks, diagnosis.findings);
  return diagnosis;
}

}  // namespace lowtide
