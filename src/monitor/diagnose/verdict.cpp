#include "monitor/diagnose/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

// A detector leaves alone the growth and the holders that an earlier one has claimed, so those
// with the most specific evidence come first.
constexpr std::array detectors{
    find_worker_pileup,
    find_retained_batches,
    find_loader_queue,
    find_worker_copy_on_write,
    find_worker_growth,
    find_gpu_growth,
    find_retained_objects,
    find_uncollected_cycles,
    find_retained_graph,
    find_native_growth,
    find_heap_fragmentation,
    find_gpu_fragmentation,
    find_duplicate_weights,
    find_save_spike,
    find_load_spike,
    find_validation_spike,
    find_lasting_duplicate_weights,
    find_idle_weights,
    find_file_cache,
    find_unexplained_growth,
};

/// Keeps one finding for each cause and holder: the latest, unless that attempt was too brief to
/// show as much.
void adopt(std::vector<Finding>& findings, Finding earlier, std::int64_t attempt) {
  earlier.attempt = attempt;
  earlier.time_to_limit.reset();
  earlier.evidence.push_back(fmt::format("That was in attempt {}.", attempt));
  const auto same = std::ranges::find_if(findings, [&](const Finding& later) {
    return later.cause == earlier.cause && later.holder == earlier.holder;
  });
  const auto weakness = [](const Finding& one) {
    return std::pair(one.severity, !one.bytes_per_second);
  };
  if (same == findings.end()) {
    findings.push_back(std::move(earlier));
  } else if (weakness(earlier) < weakness(*same)) {
    *same = std::move(earlier);
  }
}

}  // namespace

bool Verdict::has_problem() const {
  return !findings.empty() && findings.front().severity == Severity::problem;
}

void sort_largest_first(std::vector<Finding>& findings) {
  std::ranges::sort(findings, {}, [](const Finding& finding) {
    return std::tuple(finding.severity, finding.cause == "file-cache", -finding.bytes);
  });
}

Verdict diagnose_last_attempt(const RunSummary& summary) {
  Verdict verdict{.window = Window::of(summary)};
  DiagnosisContext found(summary, verdict.window);
  for (const auto detect : detectors) detect(found);
  settle_ranks(found);
  verdict.findings = std::move(found.findings);
  sort_largest_first(verdict.findings);
  return verdict;
}

Verdict diagnose(const RunSummary& summary) {
  Verdict verdict = diagnose_last_attempt(summary);
  for (auto number = summary.earlier.size(); number > 0; --number) {
    for (const Finding& finding : summary.earlier[number - 1].findings) {
      adopt(verdict.findings, finding, static_cast<std::int64_t>(number));
    }
  }
  sort_largest_first(verdict.findings);
  verdict.ranks = ranks_of(summary, verdict.window);
  single_out(verdict.ranks, verdict.findings);
  return verdict;
}

}  // namespace lowtide
