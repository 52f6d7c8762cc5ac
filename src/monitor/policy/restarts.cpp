#include "monitor/policy/restarts.h"

#include <fmt/format.h>

#include <algorithm>

namespace lowtide {
namespace {

/// The lowest rank's, so that attempts can be compared.
Rescue first_rescue(const Actions& actions) {
  const auto first = std::ranges::min_element(actions.rescues, {}, &ProbeMessage::rank);
  return first == actions.rescues.end() ? Rescue{} : first->rescue.value_or(Rescue{});
}

/// A loop with no backward has only its polls to show, and must have written something down.
bool has_worked(const RunSummary& summary) {
  return summary.steps > 0 ||
         std::ranges::any_of(summary.actions.rescues, [](const ProbeMessage& message) {
           return message.readiness.value_or(Readiness{}).polls > 1 &&
                  message.rescue.value_or(Rescue{}).saved;
         });
}

bool has_started_over(const RunSummary& summary) {
  if (summary.earlier.empty()) return false;
  const Rescue before = first_rescue(summary.earlier.back().actions);
  const Rescue now = first_rescue(summary.actions);
  const auto& start = now.first_weights;
  // Weights that training does not move show nothing.
  if (!start || !before.first_weights || before.first_weights == before.last_weights) return false;
  // Other weights than the last may be a rounded copy of them, but only if something was read.
  const bool has_read = now.loaded || summary.count_of("load") > 0;
  return start == before.first_weights || (start != before.last_weights && !has_read);
}

}  // namespace

std::optional<std::string> reason_not_to_restart(const RunSummary& summary, int most_restarts) {
  if (!summary.actions.job_stopped_itself()) {
    return "it did not call lowtide.stop(), so it would begin from scratch";
  }
  if (std::ssize(summary.earlier) >= most_restarts) {
    return fmt::format("--restart {} is used up", most_restarts);
  }
  if (!has_worked(summary)) return "it made no progress: it stopped before its first step";
  if (has_started_over(summary)) {
    return "it made no progress: it did not resume from the weights that it had stopped with";
  }
  return std::nullopt;
}

Bounds bounds_after(Bounds bounds, const RunSummary& summary) {
  if (bounds.duration) *bounds.duration -= summary.duration();
  if (bounds.epochs) {
    const auto& rescues = summary.actions.rescues;
    const bool is_mid_epoch = !rescues.empty() && rescues.front().phase == "epoch";
    *bounds.epochs -= std::max<std::int64_t>(summary.count_of("epoch") - (is_mid_epoch ? 1 : 0), 0);
  }
  return bounds;
}

}  // namespace lowtide
