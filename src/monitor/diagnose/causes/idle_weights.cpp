#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {

void find_idle_weights(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (history.steady.empty() || history.steady.back().holdings.steps_heard < 2) continue;
    const Census& census = history.steady.back();
    const Census& first = history.steady.front();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : census.holdings.holders) {
      // An average of the weights is not called either, and is no oversight.
      const auto copies = figure_in(&first, holder, [](const Holder& then) { return then.copies; });
      if (holder.unused == 0 || copies + holder.copies > holder.unused / 2 ||
          context.has_named(holder))
        continue;
      bytes += holder.unused;
      if (largest == nullptr || holder.unused > largest->unused) largest = &holder;
    }
    bytes = std::min(bytes, census.level);  // weights that are mapped from a file cost nothing
    if (largest == nullptr || !context.is_large(bytes)) continue;

    Finding& finding = context.add("idle-weights", bytes, first.time, census.time);
    if (!context.summary.is_short_of_memory()) finding.severity = Severity::note;
    finding.confidence = Confidence::likely;
    finding.on_gpu = is_mostly_on_gpu(*largest);
    finding.summary = fmt::format(
        "{} of weights stay in memory, but are neither trained nor called.", format_size(bytes));
    blame(finding, *largest, census, "holds " + format_size(largest->unused) + " of them");
    finding.evidence.push_back(fmt::format(
        "No optimizer has them, and none of their modules ran in the {} that lowtide listened to.",
        counted(census.holdings.steps_heard, "step")));
    finding.remedy = "If they are done with, drop every reference to them; `del` removes only one.";
    return;
  }
}

}  // namespace lowtide
