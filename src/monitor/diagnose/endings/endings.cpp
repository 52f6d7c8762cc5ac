#include "monitor/diagnose/endings/endings.h"

#include <ranges>

#include "monitor/summary/outcome.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

constexpr Seconds max_unwind_time = 2;

/// An exception unwinds out of its phase before the probe reports it, so a phase that ended just
/// before counts too.
Place place_of_exception(const EndingRecords& records, const ProbeMessage& message) {
  Place place{.phase = message.phase};
  for (const Sample& sample : std::views::reverse(records.last_samples)) {
    if (sample.time > message.time) continue;
    if (place.epoch == 0) place.epoch = sample.place.epoch;
    if (place.phase || sample.time < message.time - max_unwind_time) break;
    place.phase = sample.ended;
  }
  return place;
}

}  // namespace

EndingContext::EndingContext(const RunSummary& run)
    : summary(run),
      records(run.ending_records),
      exit_conditions(records.exit_conditions.value_or(ExitConditions{})),
      ending(run.ending) {
  ending.time = records.exit_conditions ? exit_conditions.time : summary.duration();
  if (!was_ended_by_lowtide(ending)) failures = last_failures(summary, ending);
}

bool EndingContext::exited_with_error() const {
  return ending.outcome == Outcome::exited && has_failed(ending) &&
         !was_ended_by_signal(ending, sigkill);
}

std::optional<Place> EndingContext::last_place() const {
  return summary.last_sample ? std::optional(summary.last_sample->place) : std::nullopt;
}

Explanation EndingContext::from_exception(EndingCause cause, const ProbeMessage& message) const {
  Victim victim{.pid = message.pid, .role = message.role, .rank = message.rank};
  if (const auto known = summary.processes.find(message.pid); known != summary.processes.end()) {
    victim.name = known->second.name;
    if (victim.role == Role::other) victim.role = known->second.role;
  }
  const Place place = place_of_exception(records, message);
  return {.cause = cause,
          .victim = victim,
          .place = place,
          .failure = message.failure,
          .raised = {.time = message.time, .is_phase_inferred = place.phase && !message.phase}};
}

std::optional<Explanation> explain_exception(const EndingContext& context) {
  if (context.failures.empty() || !context.failures.front()->failure) return std::nullopt;
  // Launchers and peers fail because of the first exception, but the root process may have a
  // reason of its own.
  const Pid root = context.summary.header.pid;
  const ProbeMessage* last = context.failures.back();
  const bool has_own_reason = last->failure && last->pid == root && !is_secondary_failure(last);
  const ProbeMessage* message = has_own_reason ? last : context.failures.front();
  const bool was_interrupted =
      was_ended_by_signal(context.ending, sigint) || was_ended_by_signal(context.ending, sigterm);
  if (was_interrupted && message->pid != root) return std::nullopt;

  Explanation found = context.from_exception(EndingCause::exception, *message);
  found.evidence = evidence::UncaughtException{
      mentions(message, {"memoryerror", "can't allocate memory", "cannot allocate memory"})};
  return found;
}

std::optional<Explanation> explain_thrashing(const EndingContext& context) {
  const auto thrashing = context.records.stalls.thrashing();
  if (!thrashing) return std::nullopt;
  return Explanation{.cause = EndingCause::thrashing, .fatal = false, .evidence = *thrashing};
}

}  // namespace lowtide
