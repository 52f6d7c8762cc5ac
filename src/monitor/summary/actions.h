#pragma once

#include <map>
#include <optional>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// What --rescue and --fix did to the job in one attempt.
class Actions {
 public:
  void add(const ProbeMessage& message);

  /// One entry for each kind of fix, summed over the processes.
  [[nodiscard]] std::vector<Fix> fixes() const;

  /// Whether the job called `lowtide.stop()`.
  [[nodiscard]] bool job_stopped_itself() const;

  /// What set off the first rescue, if there was one.
  [[nodiscard]] std::optional<RescueTrigger> trigger() const;

  std::optional<Alarm> alarm;
  std::vector<ProbeMessage> rescues;  // each has a `rescue`

 private:
  std::map<Pid, std::vector<Fix>> running_totals_;  // of live processes; each message replaces one
  std::vector<Fix> final_totals_;                   // of the other processes
};

/// Adds each of `fixes` to the entry of `totals` that has the same action.
void add_fixes(std::vector<Fix>& totals, const std::vector<Fix>& fixes);

}  // namespace lowtide
