#pragma once

#include <set>
#include <vector>

#include "monitor/diagnose/diagnosis.h"

namespace lowtide {

/// Decides when a running job is diagnosed, and which findings are worth interrupting its output.
class Warner {
 public:
  /// A job that is being rescued needs no warning.
  [[nodiscard]] bool is_due(Seconds now, const RunSummary& summary) const {
    return now >= next_check_ && !summary.actions.alarm;
  }

  /// The findings that threaten the limit, also did at the last check, and are new to the user.
  std::vector<Finding> check(const RunSummary& summary, const Diagnosis& diagnosis);

  /// The findings of --watch-inputs that are new to the user. They need no second look.
  std::vector<Finding> check_inputs(const RunSummary& summary);

  /// `cpu_time` is what the diagnosis and the check have cost.
  void schedule_next(Seconds now, Seconds cpu_time);

 private:
  Seconds next_check_ = 0;
  std::set<Cause> suspected_;
  std::set<Cause> warned_for_ram_;
  std::set<Cause> warned_for_gpu_;
  std::set<std::pair<std::string, std::optional<std::string>>> warned_for_inputs_;  // module, line
};

}  // namespace lowtide
