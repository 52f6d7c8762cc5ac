#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr std::int64_t min_extra_workers = 3;

std::optional<Bytes> workers_and_shared(const CompactSample& sample) {
  return sample.usage.workers + sample.usage.shared;
}

}  // namespace

void find_worker_pileup(DiagnosisContext& context) {
  const auto& window = context.window;
  const auto holders = context.growing_holders(std::nullopt, &Holder::workers);
  const auto count = window ? window->trend(&CompactSample::worker_count) : std::nullopt;
  if (window && count && count->steady && count->rise >= min_extra_workers) {
    const CompactSample& first = window->samples.front();
    const CompactSample& last = window->samples.back();
    const evidence::WorkerPileup pileup{{{first.worker_count, last.worker_count}}};
    Growth growth{.window = *window,
                  .trend = window->trend(workers_and_shared).value_or(Trend{}),
                  .metric = workers_and_shared,
                  .region = MemoryRegion::workers_and_shared};
    if (growth.trend.rise > 0) {
      context.claim(pileup, growth, growth.trend.rise, true);
    } else {
      context.add(pileup, 0, first.time, last.time);
    }
  } else if (!window && !holders.empty() && holders.front().is_ongoing &&
             holders.front().amount > min_extra_workers) {
    const auto& last = context.summary.last_sample;
    context.add(evidence::WorkerPileup{}, last ? last->usage.workers : 0, holders.front());
  } else {
    return;
  }

  for (auto* growth : {&context.growths.workers, &context.growths.shared}) {
    if (*growth) (*growth)->unclaimed = 0;
  }
  Finding& finding = context.findings.back();
  finding.severity = Severity::problem;  // processes and descriptors may run out before memory
  if (!holders.empty()) set_holder(finding, holders.front());
}

}  // namespace lowtide
