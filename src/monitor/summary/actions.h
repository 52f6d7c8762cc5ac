#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// What lowtide did to the job in one attempt.
class Actions {
 public:
  void add(const ProbeMessage& message);

  /// One entry for each remedy, summed over the processes.
  [[nodiscard]] std::vector<Fix> fixes() const;

  [[nodiscard]] bool job_stopped_itself() const;

  std::optional<Alarm> alarm;
  std::vector<ProbeMessage> rescues;  // each has a `rescue`

 private:
  std::map<Pid, std::vector<Fix>> live_fixes_;
  std::vector<Fix> past_fixes_;
};

/// The figures behind it, as a sentence.
std::string explain(const Alarm& alarm);

/// Adds each of `more` to the entry for its action.
void add_fixes(std::vector<Fix>& sums, const std::vector<Fix>& more);

}  // namespace lowtide
