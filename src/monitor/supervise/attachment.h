#pragma once

#include "monitor/sampling/run_log.h"
#include "monitor/supervise/job_events.h"
#include "platform/process.h"
#include "platform/signals.h"

namespace lowtide {

/// A job that is already running, watched from outside.
class Attachment {
 public:
  /// Create it before any thread. Throws Error if there is no such process.
  explicit Attachment(Pid pid);

  /// Returns, with the log closed, when the whole tree has ended or this process is asked to exit.
  void watch(RunLog& run_log, const DescribeEvent& describe);

 private:
  Process job_;
  SignalListener signals_;
};

}  // namespace lowtide
