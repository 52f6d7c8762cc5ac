#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {

void find_idle_weights(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (history.at_steps.empty() || history.at_steps.back().holdings.steps_traced < 2) continue;
    const Census& first = history.at_steps.front();
    const Census& last = history.at_steps.back();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : last.holdings.holders) {
      // An EMA of the weights is never called either, but is kept on purpose.
      const bool is_copy =
          value_in(&first, holder, &Holder::copies) + holder.copies > holder.unused / 2;
      if (holder.unused == 0 || is_copy || context.has_named(holder)) continue;
      bytes += holder.unused;
      if (largest == nullptr || holder.unused > largest->unused) largest = &holder;
    }
    bytes = std::min(bytes, last.level);  // weights that are mapped from a file cost nothing
    if (largest == nullptr || !context.is_large(bytes)) continue;

    Finding& finding = context.add(evidence::IdleWeights{last.holdings.steps_traced}, bytes,
                                   first.time, last.time);
    finding.severity = context.problem_if_short_of_memory();
    finding.confidence = Confidence::likely;
    finding.on_gpu = is_mostly_on_gpu(*largest);
    set_holder(finding, *largest, last);
    return;
  }
}

}  // namespace lowtide
