#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

// Detectors of memory that the job has freed, and that malloc keeps.
namespace lowtide {
namespace {

/// What one action of --fix has returned to the system. malloc still counts those bytes as free.
Bytes trimmed_by(const RunSummary& summary, std::string_view action) {
  const auto fixes = summary.actions.fixes();
  const auto fix = std::ranges::find(fixes, action, &Fix::action);
  return fix == fixes.end() ? 0 : fix->bytes.value_or(0);
}

}  // namespace

void find_growing_free_heap(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  if (!growth || !growth->is_mostly_unclaimed()) return;
  const double free = growth->rise_of(&CompactSample::heap_free).value_or(0) -
                      static_cast<double>(trimmed_by(context.summary, "trim-heap"));
  if (free < growth->unclaimed / 2) return;

  const bool comes_with_leak =
      growth->unclaimed < 0.75 * growth->trend.rise || context.has(Cause::backlog);
  const double in_use = growth->rise_of(&CompactSample::heap_used).value_or(0);
  const evidence::GrowingFreeHeap heap{.free_rate = growth->rate_of(free),
                                       .used_rate = growth->rate_of(in_use),
                                       .shapes = varying_shapes(context.summary)};
  Finding& finding = context.claim(heap, *growth, growth->unclaimed, false);
  if (heap.shapes) finding.location = heap.shapes->line;
  if (comes_with_leak) finding.severity = Severity::note;  // fixing the leak is likely to end both
  if (!growth->may_be_drift) finding.confidence = Confidence::confirmed;
  const auto holders = context.growing_holders(growth, &Holder::tensors);
  if (!holders.empty() && !context.has_named(*holders.front().holder)) {
    finding.seen = SeenHolder{*holders.front().holder};
  }
}

/// After a fork, each process that reuses the free heap gets its own copy of those pages.
void find_forked_free_heap(DiagnosisContext& context) {
  constexpr Bytes min_jump = 96 * MiB;
  if (context.has(Cause::worker_copy_on_write) || context.has(Cause::worker_growth) ||
      context.has(Cause::worker_pileup) || trimmed_by(context.summary, "trim-before-fork") > 0) {
    return;
  }
  const auto epochs = context.summary.by_epoch.samples();
  for (std::size_t at = 1; at + 1 < epochs.size(); ++at) {
    const CompactSample& before = epochs[at];
    const CompactSample& after = epochs[std::min(at + 2, epochs.size() - 1)];
    const Bytes jump =
        std::min(after.usage.workers, epochs.back().usage.workers) - before.usage.workers;
    const bool begins_here = epochs[at + 1].usage.workers - before.usage.workers >= jump / 3;
    const Bytes free = before.heap_free.value_or(0);
    if (jump < min_jump || free < jump / 4 || !begins_here) continue;

    const evidence::ForkedFreeHeap heap{.after_epoch = before.epoch, .heap_free = free};
    Finding& finding = context.add(heap, jump, before.time, after.time);
    finding.severity = context.problem_if_short_of_memory();
    finding.confidence = Confidence::likely;
    return;
  }
}

}  // namespace lowtide
