#pragma once

#include <map>

#include "monitor/sampling/limits_and_gpus.h"
#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/run_log.h"

namespace lowtide {

/// Records single processes: each when it starts and exits, and all of them in periodic snapshots.
class ProcessRecorder {
 public:
  ProcessRecorder(TrackedProcesses& processes, const LimitsAndGpus& limits_and_gpus,
                  RunLog& run_log)
      : processes_(processes), limits_and_gpus_(limits_and_gpus), run_log_(run_log) {}

  /// Records new processes, and a snapshot if one is due.
  void record_due();

  /// Records every process and GPU. `page_counts` come from a page scan that has just ended.
  void record_snapshot(const std::map<Pid, PageCounts>& page_counts = {});

  void record_exit(const TrackedProcess& process);

 private:
  TrackedProcesses& processes_;
  const LimitsAndGpus& limits_and_gpus_;
  RunLog& run_log_;
  Seconds next_snapshot_ = 0;
};

}  // namespace lowtide
