#include "monitor/summary/attempt.h"

#include "monitor/summary/run_summary.h"

namespace lowtide {

Attempt Attempt::of(const RunSummary& summary) {
  return {.started = summary.header.started,
          .ending = summary.ending,
          .duration = summary.duration(),
          .peak = summary.peak ? std::optional(summary.peak->bytes) : std::nullopt,
          .steps = summary.steps,
          .counts = summary.counts,
          .actions = summary.actions,
          .rescue_folder = summary.header.folder.value_or("rescue")};
}

std::vector<Fix> fixes_in(const RunSummary& summary) {
  std::vector<Fix> sums;
  for (const Attempt& attempt : summary.earlier) add_fixes(sums, attempt.actions.fixes());
  add_fixes(sums, summary.actions.fixes());
  return sums;
}

}  // namespace lowtide
