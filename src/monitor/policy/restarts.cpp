#include "monitor/policy/restarts.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t digits_per_tensor = 8;  // in the probe's digest of the weights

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

/// Whether many of the weights that the attempt had changed are back where it began. The others
/// may be drawn anew, as a head or half of an adapter is in a job with no seed.
bool is_back_at_start(std::string_view start, std::string_view first, std::string_view last) {
  if (start.size() != first.size() || start.size() != last.size()) return false;
  int changed = 0;
  int back = 0;
  for (std::size_t at = 0; at < start.size(); at += digits_per_tensor) {
    const auto piece = [&](std::string_view digest) {
      return digest.substr(at, digits_per_tensor);
    };
    if (piece(first) == piece(last)) continue;
    ++changed;
    if (piece(start) == piece(first)) ++back;
  }
  return back > 0 && 5 * back >= 2 * changed;
}

bool starts_over(const Rescue& before, const std::optional<std::string>& start, bool has_loaded) {
  // Weights that training does not change prove nothing.
  if (!start || !before.first_weights || before.first_weights == before.last_weights) return false;
  if (start == before.last_weights) return false;
  // If anything was loaded, other weights may be an earlier checkpoint's, or a rounded copy.
  return !has_loaded || start == before.first_weights ||
         is_back_at_start(*start, *before.first_weights, before.last_weights.value_or(""));
}

bool has_started_over(const RunSummary& summary) {
  if (summary.earlier_attempts.empty()) return false;
  const Rescue now = first_rescue(summary.actions);
  return starts_over(first_rescue(summary.earlier_attempts.back().actions), now.first_weights,
                     now.loaded || summary.count_of("load") > 0);
}

}  // namespace

bool wants_restart(const RunSummary& summary, int max_restarts) {
  return summary.ending.outcome == Outcome::rescued && max_restarts != 0;
}

std::optional<NoRestartReason> reason_not_to_restart(const RunSummary& summary, int max_restarts,
                                                     OtherNodes others, bool exit_requested) {
  if (exit_requested) return NoRestartReason::exit_requested;
  if (has_started_over(summary)) return NoRestartReason::did_not_resume;
  if (std::ssize(summary.earlier_attempts) >= max_restarts)
    return NoRestartReason::restarts_used_up;
  if (!has_made_progress(summary)) return NoRestartReason::no_step_taken;
  if (others == OtherNodes::one_has_left) return NoRestartReason::node_has_left;
  return std::nullopt;
}

bool is_starting_over(const RunSummary& summary, const ProbeMessage& message) {
  if (!message.first_step || summary.earlier_attempts.empty()) return false;
  const Actions& earlier = summary.earlier_attempts.back().actions;
  const auto same_rank = std::ranges::find(earlier.rescues, message.rank, &ProbeMessage::rank);
  if (same_rank == earlier.rescues.end() || earlier.job_stopped_itself()) return false;
  return starts_over(same_rank->rescue.value_or(Rescue{}), message.first_step->weights,
                     message.first_step->loaded);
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
