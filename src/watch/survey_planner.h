#pragma once

#include <optional>

#include "base/budget.h"

namespace lowtide {

/// Decides when a survey is worth its cost.
class SurveyPlanner {
 public:
  struct Evidence {
    Seconds now = 0;
    bool at_epoch_end = false;
    Bytes resident = 0;  // summed RSS, which the cost follows
    Bytes estimate = 0;  // of the tree's total
    std::optional<Seconds> last_fork;
    bool may_be_off = false;          // without forks or shared memory, the counters are exact
    std::optional<Bytes> on_machine;  // anonymous and shared memory, in which a page counts once
  };

  /// If true, a survey is taken to have begun.
  bool wants_survey(const Evidence& evidence);

  /// `correction` is how far the survey moved the estimate; nothing if it had to be discarded.
  void note_survey(const Evidence& evidence, Seconds cost, std::optional<Bytes> correction);

  /// Whether the machine's memory has moved in a way that the estimate has not followed.
  [[nodiscard]] bool has_drifted(const Evidence& evidence) const;

 private:
  [[nodiscard]] Bytes drift(const Evidence& evidence) const;
  Budget routine_{0.001, 0.1};  // processor seconds per second
  Budget corrective_{0.002, 2};
  bool correcting_ = false;
  double cost_per_byte_ = 0.012 / GiB;
  std::optional<Seconds> last_;
  Seconds pause_ = 0;               // between corrective surveys; it grows while they find nothing
  std::optional<Bytes> elsewhere_;  // the machine's memory that was not the job's
  std::optional<Bytes> elsewhere_at_start_;
};

}  // namespace lowtide
