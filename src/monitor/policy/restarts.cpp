#include "monitor/policy/restarts.h"

#include <algorithm>

namespace lowtide {
namespace {

/// Always the lowest rank's, so that attempts can be compared.
Rescue first_rescue(const Actions& actions) {
  const auto first = std::ranges::min_element(actions.rescues, {}, &ProbeMessage::rank);
  return first == actions.rescues.end() ? Rescue{} : first->rescue.value_or(Rescue{});
}

/// A loop with no backward pass has no steps. It must have polled twice, and saved something.
bool has_made_progress(const RunSummary& summary) {
  return summary.steps > 0 ||
         std::ranges::any_of(summary.actions.rescues, [](const ProbeMessage& message) {
           return message.readiness.value_or(RescueReadiness{}).polls > 1 &&
                  message.rescue.value_or(Rescue{}).saved;
         });
}

bool has_started_over(const RunSummary& summary) {
  if (summary.earlier_attempts.empty()) return false;
  const Rescue before = first_rescue(summary.earlier_attempts.back().actions);
  const Rescue now = first_rescue(summary.actions);
  const auto& start = now.first_weights;
  // Weights that training does not change prove nothing.
  if (!start || !before.first_weights || before.first_weights == before.last_weights) return false;
  // Weights that differ from the rescued ones may be a rounded copy, if anything was loaded.
  const bool has_loaded = now.loaded || summary.count_of("load") > 0;
  return start == before.first_weights || (start != before.last_weights && !has_loaded);
}

}  // namespace

bool wants_restart(const RunSummary& summary, int max_restarts) {
  return summary.ending.outcome == Outcome::rescued && max_restarts != 0;
}

std::optional<NoRestartReason> reason_not_to_restart(const RunSummary& summary, int max_restarts,
                                                     OtherNodes others, bool exit_requested) {
  if (exit_requested) return NoRestartReason::exit_requested;
  if (!summary.actions.job_stopped_itself()) return NoRestartReason::stop_not_called;
  if (std::ssize(summary.earlier_attempts) >= max_restarts)
    return NoRestartReason::restarts_used_up;
  if (!has_made_progress(summary)) return NoRestartReason::no_step_taken;
  if (has_started_over(summary)) return NoRestartReason::did_not_resume;
  if (others == OtherNodes::one_has_left) return NoRestartReason::node_has_left;
  return std::nullopt;
}

StopConditions remaining_after(StopConditions conditions, const RunSummary& summary) {
  if (conditions.duration) *conditions.duration -= summary.duration();
  if (conditions.epochs) {
    const auto& rescues = summary.actions.rescues;
    const int unfinished = !rescues.empty() && rescues.front().phase == "epoch" ? 1 : 0;
    *conditions.epochs -= std::max<std::int64_t>(summary.count_of("epoch") - unfinished, 0);
  }
  return conditions;
}

}  // namespace lowtide
