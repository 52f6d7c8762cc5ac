#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "monitor/recording/records.h"
#include "monitor/supervise/signal_sentinel.h"
#include "monitor/supervise/signals.h"

namespace lowtide {

/// The command could not be started.
class LaunchError : public SystemError {
 public:
  using SystemError::SystemError;
};

/// Whoever is at the other end of a pipe must see it close when the job closes it.
void let_go_of_stdin_and_stdout();

/// The job's first process. It runs as our child in our process group, with our descriptors, so the
/// terminal and the shell treat it as they would without lowtide.
class Job {
 public:
  /// Create it before any thread. Throws LaunchError.
  Job(Signals& signals, const std::vector<std::string>& command,
      const std::vector<std::string>& environment);

  [[nodiscard]] Pid pid() const { return pid_; }
  [[nodiscard]] Pid witness() const { return witness_pid_; }

  /// Passes on signals that missed the job, stops when it stops, and reaps it and its orphans.
  void attend();

  /// Nothing while it runs.
  [[nodiscard]] const std::optional<Ending>& ending() const { return ending_; }

  /// Whether, after it ended, processes of its are left and nobody has told us to give up on them.
  [[nodiscard]] bool has_orphans_to_await() const { return has_children_ && !told_to_leave_; }

  /// Whether a person or a scheduler has told us to end, whatever the job made of that.
  [[nodiscard]] bool was_asked_to_end() const { return asked_to_end_; }

  /// Whether Ctrl-C ended it.
  [[nodiscard]] bool was_interrupted() const;

 private:
  void relay(int number);
  void reap();

  Signals& signals_;
  std::optional<SignalSentinel> witness_;  // while the job runs
  Pid witness_pid_;
  Pid pid_ = 0;
  std::optional<Ending> ending_;
  bool is_stopped_ = false;
  std::optional<int> stop_request_;
  bool saw_ctrl_c_ = false;
  bool asked_to_end_ = false;
  bool has_children_ = true;
  bool told_to_leave_ = false;
};

}  // namespace lowtide
