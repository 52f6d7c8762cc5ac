#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "monitor/trials/run_metrics.h"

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

  Kind kind = Kind::growth;
  Device device = Device::ram;
  std::vector<Finding> findings;  // the main one first; may be empty for exhaustion
  RunMetrics original;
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

/// Decides whether runs have the same problem as the original. No I/O.
class TrialClassifier {
 public:
  explicit TrialClassifier(Problem problem) : problem_(std::move(problem)) {}

  /// Takes the growth in `minimal` that is not the original's main problem as background.
  void set_baseline(const RunMetrics& minimal);

  /// `runs` are of one variant, and all but the last were borderline.
  [[nodiscard]] TrialOutcome classify(std::span<const RunMetrics> runs) const;

  /// The growth that is ignored in every run.
  [[nodiscard]] const std::vector<Finding>& background() const { return background_; }

 private:
  /// How much of the original's problem a run has: 0 is none, and 1 is all.
  struct Share {
    double value = 0;
    double error = 0;
  };

  [[nodiscard]] bool proves_problem(const Finding& finding) const;
  [[nodiscard]] bool resembles_problem(const Finding& finding) const;
  [[nodiscard]] bool is_side_effect(const Finding& finding) const;
  [[nodiscard]] std::optional<Share> share_of(const RunMetrics& run) const;
  [[nodiscard]] std::optional<Share> share_of_growth(const RunMetrics& run) const;
  [[nodiscard]] TrialOutcome classify_by_share(std::span<const RunMetrics> runs) const;
  [[nodiscard]] TrialOutcome classify_oom(const RunMetrics& run, TrialOutcome by_share) const;
  [[nodiscard]] bool has_ended_early(const RunMetrics& run) const;

  Problem problem_;
  std::vector<Finding> background_;
  double background_share_ = 0;
};

}  // namespace lowtide::trials
