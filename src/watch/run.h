#pragma once

#include <string>
#include <vector>

#include "guard/guard.h"
#include "watch/job.h"
#include "watch/journal.h"
#include "watch/probe_link.h"

namespace lowtide {

struct RunPlan {
  std::vector<std::string> command;
  Bounds bounds;
  bool probe = true;
  bool fix = false;
  int restarts = 0;  // at most
};

/// A job that we start, and watch until it ends.
class Run {
 public:
  /// Starts the job. Create it before any thread. Throws LaunchError.
  explicit Run(RunPlan plan);

  /// Returns when the job has ended and the journal is closed.
  void watch(Journal& journal);

  [[nodiscard]] bool was_interrupted() const { return job_.was_interrupted(); }

 private:
  std::vector<std::string> prepare_environment();

  RunPlan plan_;
  Signals signals_;
  std::optional<ProbeLink> link_;
  std::optional<std::string> probe_failure_;
  Job job_;
};

}  // namespace lowtide
