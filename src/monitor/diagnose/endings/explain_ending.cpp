// Chooses the explanation of an ending, and adds the evidence that every kind shares.
#include <array>

#include "monitor/diagnose/endings/explainers.h"

namespace lowtide {
namespace {

// The first explainer that applies gives the cause, so the strongest evidence comes first.
constexpr std::array explainers{
    explain_fatal_kill,  explain_lost_recording, explain_gpu_oom,   explain_full_shm,
    explain_descriptors, explain_commit_limit,   explain_sigkill,   explain_exception,
    explain_bus_error,   explain_survived_kill,  explain_thrashing,
};

}  // namespace

std::optional<Explanation> explain_ending(const RunSummary& summary) {
  const EndingContext context(summary);
  for (const auto explain : explainers) {
    auto found = explain(context);
    if (!found) continue;
    found->wording = summary.wording();
    if (found->failure && found->failure->in_cell) found->fatal = false;
    if (!found->kill) found->survived_kill = find_survived_kill(context);
    if (found->cause != EndingCause::thrashing)
      found->thrashing = context.records.stalls.thrashing();
    if (const auto& commit = context.exit_conditions.commit;
        found->cause == EndingCause::commit_limit || is_nearly_exhausted(commit)) {
      found->commit = commit;
    }
    if (const auto& last = summary.last_sample) {
      found->last_reading = {last->usage.total(), room_at(*last)};
    }
    return found;
  }
  return std::nullopt;
}

}  // namespace lowtide
