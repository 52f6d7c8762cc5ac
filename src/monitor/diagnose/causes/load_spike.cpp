#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"

namespace lowtide {
namespace {

bool find_kept_checkpoint(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (history.at_steps.empty()) continue;
    const Census& last = history.at_steps.back();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : last.holdings.holders) {
      bytes += holder.loaded;
      if (largest == nullptr || holder.loaded > largest->loaded) largest = &holder;
    }
    if (largest == nullptr || !context.is_large(bytes) || context.has_named(*largest)) continue;

    Finding& finding =
        context.add(evidence::CheckpointKept{}, bytes, history.at_steps.front().time, last.time);
    finding.on_gpu = is_mostly_on_gpu(*largest);
    set_holder(finding, *largest, last);
    return true;
  }
  return false;
}

}  // namespace

void find_load_spike(DiagnosisContext& context) {
  if (find_kept_checkpoint(context)) return;
  // A load in the midst of training is probably how the duplicate weights were made.
  const bool has_duplicate = context.has(Cause::duplicate_weights);
  const auto loaded = [&](const Holder& holder, const CensusHistory& history,
                          const Census& census) {
    return has_duplicate && history.step_before(census) ? 0 : holder.loaded;
  };
  if (const auto spike = find_spike(context, "load", loaded)) {
    Finding& finding = add_spike(context, evidence::CheckpointReadWhole{}, *spike);
    if (spike->holder->path) set_holder(finding, *spike->holder, *spike->census);
  } else if (const auto transient = find_transient(context, "load"); transient && !has_duplicate) {
    add_transient(context, evidence::TransientInLoad{transient->peak}, *transient);
  } else {
    return;
  }
  demote_if_below_training(context, context.findings.back(), "load");
}

}  // namespace lowtide
