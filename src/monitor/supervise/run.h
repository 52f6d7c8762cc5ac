#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitor/policy/stop_policy.h"
#include "monitor/runs/run_folder.h"
#include "monitor/sampling/run_log.h"
#include "monitor/supervise/job_events.h"
#include "monitor/supervise/probe_link.h"
#include "platform/child_process.h"
#include "platform/process.h"
#include "platform/signals.h"

/// Follows a job from its first record to its last, for `lowtide run` and `lowtide attach`.
namespace lowtide {

struct RunPlan {
  std::vector<std::string> command;
  StopConditions stop_conditions;
  bool probe = true;
  bool fix = false;
  bool watch_inputs = false;
  int restarts = 0;  // at most
};

/// A job that lowtide starts, watches and, after a rescue, may restart. Each start is an attempt.
class Run {
 public:
  /// Starts the job. Create it before any thread. Throws LaunchError.
  Run(RunPlan plan, const RunFolder& folder, const SignalListener& signals);

  /// Returns, with the log closed, when the last attempt has ended.
  void watch(RunLog& run_log, const RunFolder& folder, const DescribeEvent& describe);

  /// Whether Ctrl-C ended the job.
  [[nodiscard]] bool was_interrupted() const { return job_ && job_->status().ended_by_ctrl_c; }

 private:
  void launch(int restarts);
  void write_header(RunLog& run_log, int restarts) const;
  void watch_attempt(RunLog& run_log, const DescribeEvent& describe);
  OtherNodes await_other_nodes(const RunFolder& folder, int attempts);
  std::optional<NoRestartEvent> try_restart(const RunSummary& summary, OtherNodes others,
                                            int restarts);

  RunPlan plan_;
  std::optional<fs::path> rescue_folder_;
  const SignalListener& signals_;
  std::optional<ProbeLink> link_;
  std::optional<std::string> probe_failure_;
  std::unique_ptr<ChildProcess> job_;  // null after a restart has failed
};

/// A job that is already running.
class Attachment {
 public:
  /// Create it before any thread. Throws Error if there is no such process.
  explicit Attachment(Pid pid);

  /// Returns, with the log closed, when the whole tree has ended or this process is asked to exit.
  void watch(RunLog& run_log, const DescribeEvent& describe);

  /// For `lowtide.watch()`, where the job loads the probe itself after `on_ready`. Ends with the
  /// job's first process, since a notebook's kernel may leave a server behind.
  void watch_with_probe(RunLog& run_log, const DescribeEvent& describe, ProbeLink& link,
                        bool is_notebook, const std::function<void()>& on_ready);

 private:
  Process job_;
  SignalListener signals_;
};

}  // namespace lowtide
