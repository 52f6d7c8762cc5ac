#pragma once

#include <sys/resource.h>

#include <functional>
#include <string>
#include <vector>

#include "monitor/policy/guard.h"
#include "monitor/sampling/journal.h"
#include "monitor/supervise/job.h"
#include "monitor/supervise/probe_link.h"

namespace lowtide {

struct RunPlan {
  std::vector<std::string> command;
  Bounds bounds;
  bool probe = true;
  bool fix = false;
  int restarts = 0;  // at most
};

/// A job that we start, and watch until it ends for good.
class Run {
 public:
  /// Starts the job. A rescue writes under `folder`. Create it before any thread. Throws
  /// LaunchError.
  Run(RunPlan plan, const fs::path& folder);

  /// Tells a run's other nodes that this one has ended so many attempts, and asks if they have.
  enum class Roll : std::uint8_t { all_have_ended, some_still_run, one_has_left };
  using RollCall = std::function<Roll(int attempts)>;

  /// Returns when the last attempt has ended and the journal is closed.
  void watch(Journal& journal, const RollCall& roll_call);

  [[nodiscard]] bool was_interrupted() const { return job_ && job_->was_interrupted(); }

 private:
  void launch(bool may_come_again);
  void begin_record(Journal& journal, Pid pid, int restarts) const;
  void watch_attempt(Journal& journal, Job& job);
  bool restart(Journal& journal, int restarts, const RollCall& roll_call);
  Roll await_other_nodes(const Journal& journal, int attempts, const RollCall& roll_call);

  RunPlan plan_;
  ProbeLink::Duties duties_;
  Signals signals_;
  rlimit descriptors_{};  // as we were started with; watching raises ours
  std::optional<ProbeLink> link_;
  std::optional<std::string> probe_failure_;
  std::optional<Job> job_;
};

}  // namespace lowtide
