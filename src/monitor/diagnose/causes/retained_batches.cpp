#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr std::int64_t many_segments = 128;  // each takes a descriptor, of the usual 1,024

std::optional<evidence::CountChange> rising_descriptors(const Window& window) {
  const auto trend = window.trend(&CompactSample::descriptors);
  if (!trend || !trend->steady || trend->rise < 4) return std::nullopt;
  return {{window.samples.front().descriptors.value_or(0),
           window.samples.back().descriptors.value_or(0)}};
}

}  // namespace

void find_retained_batches(DiagnosisContext& context) {
  if (context.has(Cause::worker_pileup) || context.summary.peaks.queued.workers == 0) return;
  auto& growth = context.growths.shared;
  const auto holders = context.growing_holders(growth, &Holder::segments);
  evidence::RetainedBatches batches;
  if (const auto window = growth ? growth->window : context.window) {
    batches.descriptors = rising_descriptors(*window);
  }

  if (growth && (batches.descriptors || !holders.empty())) {
    Finding& finding = context.claim(batches, *growth, growth->unclaimed, !holders.empty());
    if (!holders.empty()) set_holder(finding, holders.front());
  } else if (!holders.empty()) {
    const HolderGrowth& grown = holders.front();
    const bool is_many = grown.amount >= many_segments;
    if (!is_many && !context.is_large(grown.holder->shared)) return;
    Finding& finding =
        context.add(batches, grown.holder->shared, grown.first->time, grown.peak->time);
    if (is_many && batches.descriptors) finding.severity = Severity::problem;
    set_holder(finding, grown);
  }
}

}  // namespace lowtide
