// Explains an exception that ended a process or a notebook's cell.
#include <ranges>

#include "monitor/diagnose/endings/explainers.h"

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

std::vector<const ProbeMessage*> failed_cell(const RunSummary& summary) {
  for (const ProbeMessage& message : std::views::reverse(summary.ending_records.cell_failures)) {
    if (message.steps < summary.steps.value_or(0)) break;
    if (is_gpu_oom(&message) || is_refused_allocation(&message) ||
        mentions(&message, {"shared memory", "too many open files"})) {
      return {&message};
    }
  }
  return {};
}

Explanation from_exception(const EndingContext& context, EndingCause cause,
                           const ProbeMessage& message) {
  Victim victim{.pid = message.pid, .role = message.role, .rank = message.rank};
  const auto& processes = context.summary.processes;
  if (const auto known = processes.find(message.pid); known != processes.end()) {
    victim.name = known->second.name;
    if (victim.role == Role::other) victim.role = known->second.role;
  }
  const Place place = place_of_exception(context.records, message);
  return {.cause = cause,
          .victim = victim,
          .place = place,
          .failure = message.failure,
          .failure_time = message.time,
          .is_phase_inferred = place.phase && !message.phase};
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

  Explanation found = from_exception(context, EndingCause::exception, *message);
  found.evidence = evidence::UncaughtException{is_refused_allocation(message)};
  return found;
}

}  // namespace lowtide
