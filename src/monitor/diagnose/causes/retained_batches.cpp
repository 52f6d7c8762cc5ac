#include <fmt/format.h>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr std::int64_t many_segments = 128;  // the usual limit on descriptors is 1,024

}  // namespace

void find_retained_batches(DiagnosisContext& context) {
  if (context.has("worker-pileup") || context.summary.peaks.queued.workers == 0) return;
  auto& growth = context.growths.shared;
  const auto gains = context.gains(growth, [](const Holder& holder) { return holder.segments; });
  const auto window = growth ? std::optional(growth->window) : context.window;
  const auto descriptors = window ? window->trend(&Row::descriptors) : std::nullopt;
  const bool descriptors_rise = descriptors && descriptors->steady && descriptors->rise >= 4;

  if (growth && (descriptors_rise || !gains.empty())) {
    context.claim(*growth, growth->unclaimed, "retained-batches", !gains.empty());
  } else if (!gains.empty()) {
    const HolderGrowth& gain = gains.front();
    const bool is_many = gain.amount >= many_segments;
    if (!is_many && !context.is_large(gain.holder->shared)) return;
    Finding& finding =
        context.add("retained-batches", gain.holder->shared, gain.first->time, gain.top->time);
    if (is_many && descriptors_rise) finding.severity = Severity::problem;
    finding.summary = "Batches from the loader's workers stay in shared memory.";
  } else {
    return;
  }

  Finding& finding = context.findings.back();
  if (descriptors_rise && window) {
    const auto& rows = window->rows;
    finding.evidence.push_back(
        fmt::format("The trainer's descriptors went from {} to {}, and may run out first.",
                    rows.front().descriptors.value_or(0), rows.back().descriptors.value_or(0)));
  }
  if (!gains.empty()) {
    const HolderGrowth& gain = gains.front();
    blame(
        finding, *gain.holder, *gain.top,
        fmt::format("held {} from workers, {} in all, {}", counted(gain.holder->segments, "tensor"),
                    format_size(gain.holder->shared), when_of(*gain.top)));
  }
  finding.remedy =
      "Keep a `.clone()` of the part that you need, not the batch. `itertools.cycle(loader)` keeps "
      "every batch: loop over the loader again instead.";
}

}  // namespace lowtide
