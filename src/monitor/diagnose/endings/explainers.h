#pragma once

#include <optional>
#include <vector>

#include "monitor/diagnose/explanation.h"
#include "monitor/summary/outcome.h"
#include "platform/signals.h"

/// The explainers of how a job ended. explain_ending.cpp tries them in turn.
namespace lowtide {

/// The last cell that ran short of memory, unless the notebook has trained since. A typing mistake
/// in a later cell does not hide it.
std::vector<const ProbeMessage*> failed_cell(const RunSummary& summary);

/// What the explainers work from. An explainer returns nothing unless its evidence is there.
struct EndingContext {
  explicit EndingContext(const RunSummary& run) : summary(run) {
    ending.time = records.exit_conditions ? exit_conditions.time : summary.duration();
    if (!was_ended_by_lowtide(ending)) failures = last_failures(summary, ending);
    const bool lived_on = ending.outcome == Outcome::running || ending.outcome == Outcome::exited;
    if (lived_on && !has_failed(ending)) failures = failed_cell(summary);
  }

  /// Whether the job exited with an error code, other than the one that stands for SIGKILL.
  [[nodiscard]] bool exited_with_error() const {
    return ending.outcome == Outcome::exited && has_failed(ending) &&
           !was_ended_by_signal(ending, sigkill);
  }

  [[nodiscard]] bool is_on_windows() const { return summary.header.os == Os::windows; }

  [[nodiscard]] std::optional<Place> last_place() const {
    return summary.last_sample ? std::optional(summary.last_sample->place) : std::nullopt;
  }

  const RunSummary& summary;
  const EndingRecords& records = summary.ending_records;
  ExitConditions exit_conditions = records.exit_conditions.value_or(ExitConditions{});
  Ending ending = summary.ending;             // its `time` is when the job ended
  std::vector<const ProbeMessage*> failures;  // that led to the end, earliest first
};

/// An explanation with the exception in `message`, and with who raised it and where.
Explanation from_exception(const EndingContext& context, EndingCause cause,
                           const ProbeMessage& message);

// exceptions.cpp
std::optional<Explanation> explain_exception(const EndingContext& context);

// gpu_oom.cpp
std::optional<Explanation> explain_gpu_oom(const EndingContext& context);

// kills.cpp
std::optional<Explanation> explain_fatal_kill(const EndingContext& context);
std::optional<Explanation> explain_lost_recording(const EndingContext& context);
std::optional<Explanation> explain_sigkill(const EndingContext& context);
std::optional<Explanation> explain_survived_kill(const EndingContext& context);

/// The last OOM kills, taken as ones that the job survived.
std::optional<evidence::SurvivedKill> find_survived_kill(const EndingContext& context);

// resources.cpp
std::optional<Explanation> explain_full_shm(const EndingContext& context);
std::optional<Explanation> explain_bus_error(const EndingContext& context);
std::optional<Explanation> explain_descriptors(const EndingContext& context);
std::optional<Explanation> explain_commit_limit(const EndingContext& context);
std::optional<Explanation> explain_thrashing(const EndingContext& context);

/// Windows enlarges the page file at 90%, so a charge well above that means that it could not.
bool is_nearly_exhausted(const std::optional<CommitUse>& commit);

}  // namespace lowtide
