#pragma once

#include <optional>

#include "monitor/supervise/oom_watch.h"

namespace lowtide {

/// Gathers the evidence of why the job ends. Most of it is gone by then, so it looks all along.
class ExitEvidence {
 public:
  ExitEvidence(const fs::path& root, Pid job, Sampler& sampler, Journal& journal);

  /// Costs a few system calls four times a second, and as many when a process has ended.
  void look();

  /// Adds to a process's last exception what can be seen only while it lives.
  void examine(Pid pid, Failure& failure);

  /// Records what was found, and returns the outcome that it proves.
  Outcome conclude(Ending ending);

 private:
  void read_dev_shm();
  void read_descriptors();
  void ask_journal(Inquest& inquest);

  fs::path root_;
  Pid job_;
  Sampler& sampler_;
  Journal& journal_;
  OomWatch ooms_;
  Seconds next_look_ = 0;
  Inquest so_far_;
  Seconds descriptors_time_ = 0;
  DescriptorUse last_counted_;
};

}  // namespace lowtide
