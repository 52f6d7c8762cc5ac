#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/pid.h"
#include "platform/file.h"

namespace lowtide {

/// A tiny process that stands beside the job and tells us which signals it gets.
///
/// A signal sent to lowtide alone must be passed on to the job. One sent to the whole process group
/// or cgroup, by a terminal or a scheduler, must not be, or the job would get it twice. Nothing in
/// a signal says which it was; but in the second case the witness gets it too.
class SignalSentinel {
 public:
  using Clock = std::chrono::steady_clock;

  struct Report {
    int signal = 0;
    Clock::time_point time;
  };

  /// Call it with all signals blocked, and before any thread exists. Throws SystemError.
  explicit SignalSentinel(const std::vector<std::string>& command);
  SignalSentinel(const SignalSentinel&) = delete;
  SignalSentinel& operator=(const SignalSentinel&) = delete;
  ~SignalSentinel();

  [[nodiscard]] Pid pid() const { return pid_; }

  /// Whether the witness got this signal at about the same time. Waits a moment for it.
  bool also_got(int signal);

 private:
  Pid pid_ = 0;
  Fd reports_;
  std::vector<Report> unmatched_;
};

}  // namespace lowtide
