#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"

namespace lowtide {
namespace {

/// The holder's copies of live weights that were not there at `before`.
Bytes newly_copied(const Holder& holder, const Census* before) {
  return before == nullptr ? 0 : holder.copies - value_in(before, holder, &Holder::like_weights);
}

Bytes copied_modules(const Holder& holder, const CensusHistory& history, const Census& census) {
  return holder.modules > 0 ? newly_copied(holder, history.step_before(census)) : 0;
}

}  // namespace

void find_duplicate_weights_in_validation(DiagnosisContext& context) {
  const auto spike = find_spike(context, "validation", copied_modules);
  if (!spike) return;
  Finding& finding =
      add_spike(context, evidence::DuplicateWeights{.is_in_validation = true}, *spike);
  set_holder(finding, *spike->holder, *spike->census);
}

void find_duplicate_weights_in_training(DiagnosisContext& context) {
  if (context.has(Cause::duplicate_weights)) return;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.at_steps) {
      const Census& first = history.at_steps.front();
      const auto copied = [&](const Holder& holder) {
        return context.has_named(holder)
                   ? 0
                   : std::min(newly_copied(holder, &first), 2 * (census.level - first.level));
      };
      const auto& holders = census.holdings.holders;
      const auto largest = std::ranges::max_element(holders, {}, copied);
      if (largest == holders.end() || !context.is_large(copied(*largest))) continue;

      Finding& finding =
          context.add(evidence::DuplicateWeights{}, copied(*largest), census.time, census.time);
      // An EMA or a teacher model is a copy made on purpose, and looks the same.
      finding.severity = context.problem_if_short_of_memory();
      finding.on_gpu = is_mostly_on_gpu(*largest);
      set_holder(finding, *largest, census);
      return;
    }
  }
}

}  // namespace lowtide
