#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "monitor/trials/symptom.h"

namespace lowtide::isolate {

inline constexpr std::size_t most_runs_of_a_variant = 3;

/// What the runs of one variant say. All but the first three are inconclusive.
enum class Call : std::uint8_t {
  shown,
  absent,
  close,        // so it is run again
  still_close,  // after all its runs
  failed,
  ran_out,  // of memory, but not as the original did
  too_short,
  ended_early,
};

/// For the original, which has nothing to be compared with.
Call call_original(std::span<const Vitals> runs);

/// Decides whether runs have the same problem as the original. No I/O.
class Judge {
 public:
  explicit Judge(Symptom symptom) : symptom_(std::move(symptom)) {}

  /// From now on, overlooks the growth in `minimal` that is not the original's leading problem.
  void take_as_baseline(const Vitals& minimal);

  /// Of one variant; all runs but the last were too close to call.
  [[nodiscard]] Call call(std::span<const Vitals> runs) const;

  /// What is being overlooked.
  [[nodiscard]] const std::vector<Finding>& background() const { return background_; }

 private:
  /// How much of the original's problem a run has: 0 is none, and 1 is all.
  struct Share {
    double value = 0;
    double error = 0;
  };

  [[nodiscard]] bool is_symptom(const Finding& finding) const;
  [[nodiscard]] bool resembles_symptom(const Finding& finding) const;
  [[nodiscard]] bool is_side_effect(const Finding& finding) const;
  [[nodiscard]] std::optional<Share> share_of(const Vitals& run) const;
  [[nodiscard]] std::optional<Share> share_of_growth(const Vitals& run) const;
  [[nodiscard]] Call weigh(std::span<const Vitals> runs) const;
  [[nodiscard]] Call call_exhausted(const Vitals& run, Call by_weight) const;
  [[nodiscard]] bool has_ended_early(const Vitals& run) const;

  Symptom symptom_;
  std::vector<Finding> background_;
  double background_share_ = 0;
};

}  // namespace lowtide::isolate
