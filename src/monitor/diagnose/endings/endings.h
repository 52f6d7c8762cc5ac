#pragma once

#include <optional>
#include <vector>

#include "monitor/diagnose/explanation.h"

namespace lowtide {

/// What the explainers work from.
struct EndingContext {
  explicit EndingContext(const RunSummary& run);

  /// Whether the job exited with an error code, other than the one that stands for SIGKILL.
  [[nodiscard]] bool exited_with_error() const;

  /// Where the job was in its last sample.
  [[nodiscard]] std::optional<Place> last_place() const;

  /// An explanation with the exception in `message`, and with who raised it and where.
  [[nodiscard]] Explanation from_exception(EndingCause cause, const ProbeMessage& message) const;

  const RunSummary& summary;
  const EndingRecords& records;
  ExitConditions exit_conditions;             // empty if none were recorded
  Ending ending;                              // its `time` is when the job ended
  std::vector<const ProbeMessage*> failures;  // that led to the end, earliest first
};

// One explainer for each kind of ending. Each returns nothing unless its evidence is there.
std::optional<Explanation> explain_fatal_kill(const EndingContext& context);
std::optional<Explanation> explain_survived_kill(const EndingContext& context);
std::optional<Explanation> explain_sigkill(const EndingContext& context);
std::optional<Explanation> explain_lost_recording(const EndingContext& context);
std::optional<Explanation> explain_gpu_oom(const EndingContext& context);
std::optional<Explanation> explain_full_shm(const EndingContext& context);
std::optional<Explanation> explain_bus_error(const EndingContext& context);
std::optional<Explanation> explain_descriptors(const EndingContext& context);
std::optional<Explanation> explain_exception(const EndingContext& context);
std::optional<Explanation> explain_thrashing(const EndingContext& context);

/// The last OOM kills, taken as ones that the job survived.
std::optional<evidence::SurvivedKill> find_survived_kill(const EndingContext& context);

}  // namespace lowtide
