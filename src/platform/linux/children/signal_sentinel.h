#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/pid.h"
#include "platform/linux/file_descriptor.h"

namespace lowtide {

/// A tiny process in the job's process group, which reports each signal that it gets.
///
/// A signal sent to lowtide alone must be forwarded to the job. One sent to the whole process group
/// or cgroup, by a terminal or a scheduler, must not be, or the job would get it twice. Nothing in
/// a signal says which kind it is, but the sentinel gets only the second kind.
class SignalSentinel {
 public:
  using Clock = std::chrono::steady_clock;

  struct Report {
    int signal = 0;
    Clock::time_point time;
  };

  /// Call it with all signals blocked, and with no other thread running. Throws SystemError.
  explicit SignalSentinel(const std::vector<std::string>& command);
  SignalSentinel(const SignalSentinel&) = delete;
  SignalSentinel& operator=(const SignalSentinel&) = delete;
  ~SignalSentinel();

  [[nodiscard]] Pid pid() const { return pid_; }

  /// Whether the sentinel got this signal at about the same time. Waits briefly for its report.
  bool also_got(int signal);

 private:
  Pid pid_ = 0;
  Fd reports_;
  std::vector<Report> unmatched_;
};

}  // namespace lowtide
