#pragma once

#include <optional>

#include "base/budget.h"
#include "monitor/sampling/tree.h"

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
    Bytes doubt = 0;  // what forks are taken to share, and shared memory; the rest is exact
    std::optional<Bytes> on_machine;  // anonymous and shared memory, in which a page counts once
    std::size_t processes = 0;

    /// Fills in what the processes show.
    void add(const Members& members);
  };

  /// If true, a survey is taken to have begun.
  bool wants_survey(const Evidence& evidence);

  /// `correction` is how far the survey moved the estimate; nothing if it had to be discarded.
  void note_survey(const Evidence& evidence, Seconds cost, std::optional<Bytes> correction);

  /// Whether the machine's memory has moved in a way that the estimate has not followed.
  [[nodiscard]] bool has_drifted(const Evidence& evidence) const;

 private:
  [[nodiscard]] Bytes drift(const Evidence& evidence) const;
  [[nodiscard]] bool crowd_is_owed_one(const Evidence& evidence, Seconds cost) const;

  Budget routine_{0.001, 0.1};  // processor seconds per second
  Budget corrective_{0.002, 2};
  enum class Kind : std::uint8_t { routine, corrective, of_a_crowd };
  Kind kind_ = Kind::routine;  // of the survey under way
  Seconds next_of_a_crowd_ = 0;
  Seconds began_ = 0;
  std::optional<Seconds> calibrated_;  // when the last one began that was not discarded
  double cost_per_byte_ = 0.012 / GiB;
  std::optional<Seconds> last_;
  Seconds pause_ = 0;               // between corrective surveys; it grows while they find nothing
  std::optional<Bytes> elsewhere_;  // the machine's memory that was not the job's
  std::optional<Bytes> elsewhere_at_start_;
};

}  // namespace lowtide
