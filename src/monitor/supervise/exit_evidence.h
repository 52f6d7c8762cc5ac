#pragma once

#include "monitor/supervise/oom_tracker.h"

namespace lowtide {

/// Gathers the evidence of why the job ends. Most of it is gone by then, so it is read throughout.
class ExitEvidence {
 public:
  ExitEvidence(const Process& job, Sampler& sampler, RunLog& run_log);

  /// Costs a few system calls four times a second, and again whenever a process has exited.
  void update();

  /// Adds to a process's fatal exception what can be read only while the process lives.
  void add_descriptor_use(Pid pid, ExceptionInfo& exception);

  /// Records the evidence, and returns the outcome that it proves.
  Outcome conclude(Ending ending);

 private:
  void read_dev_shm();
  void read_descriptors();
  void search_journal(ExitConditions& conditions);

  Pid job_;
  Sampler& sampler_;
  RunLog& run_log_;
  OomTracker oom_tracker_;
  Seconds next_update_ = 0;
  ExitConditions recent_;
  Seconds descriptors_time_ = 0;  // of `recent_.descriptors`
  DescriptorUse last_counted_;
};

}  // namespace lowtide
