#pragma once

#include <map>
#include <optional>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// Looks after the processes that put SIGTERM off until they have saved. Python handles a signal
/// only while it runs Python, so one that hangs in a library must be ended from outside.
class SigtermPolicy {
 public:
  using Probes = std::map<Pid, ProbeMessage>;

  /// lowtide itself has been sent SIGTERM, which a wrapper script may not pass on.
  void on_sigterm() { is_for_all_ = true; }
  [[nodiscard]] bool is_for_all() const { return is_for_all_; }

  /// Whether a process has yet to save, or to die, after lowtide's SIGTERM.
  [[nodiscard]] bool is_awaiting(const Probes& probes) const;

  struct Actions {
    std::vector<Pid> wake;  // are to save now, and may be far from a step
    std::vector<Pid> kill;
  };
  Actions decide(Seconds now, const Probes& probes, bool has_alarm);

 private:
  bool is_for_all_ = false;
  std::map<Pid, Seconds> deadlines_;
  bool is_overdue_ = false;
  Seconds next_wake_ = 0;
};

}  // namespace lowtide
