#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "monitor/trials/run_metrics.h"

/// Decides whether runs have the same problem as the original. No I/O.
namespace lowtide::trials {

/// The original run's problem, which the other runs are checked for.
struct Problem {
  enum class Kind : std::uint8_t {
    growth,
    exhaustion,  // memory ran out before any growth could be measured
    finding,     // a spike, or another problem that has no rate
  };

  /// The problem in the last of the original's runs. The earlier runs were borderline.
  static std::optional<Problem> of(std::span<const RunMetrics> runs);

  /// Takes the growth in `minimal` that is not the original's main problem as background.
  void set_background(const RunMetrics& minimal);

  Kind kind = Kind::growth;
  Device device = Device::ram;
  std::vector<Finding> findings;  // the main one first; may be empty for exhaustion
  RunMetrics original;
  std::vector<Finding> background;  // other growth, which is ignored in every run
  double background_share = 0;      // of the original's rise
};

/// Whether a run with no problem rose so far that a repeat might show one.
bool is_suspicious(const RunMetrics& run);

/// What the runs of one variant show. All but the first three are inconclusive.
enum class TrialOutcome : std::uint8_t {
  reproduced,
  healthy,
  borderline,        // so the variant is run again
  still_borderline,  // after the last run allowed
  job_failed,
  different_oom,  // memory ran out, but not in the way that the original's did
  too_short,
  ended_early,
};

/// Classifies the runs of the original variant, which have nothing to be compared with.
TrialOutcome classify_original(std::span<const RunMetrics> runs);

/// Whether the runs of one variant have `problem`. All but the last were borderline.
TrialOutcome classify(const Problem& problem, std::span<const RunMetrics> runs);

}  // namespace lowtide::trials
