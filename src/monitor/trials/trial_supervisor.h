#pragma once

#include <string>
#include <vector>

#include "base/pid.h"
#include "monitor/recording/records.h"
#include "monitor/supervise/signals.h"

namespace lowtide::isolate {

/// A run of this very program.
struct Launch {
  std::vector<std::string> arguments;
  TextMap environment;  // on top of ours
  fs::path log;         // for stdout and stderr; stdin is empty
};

/// A process that starts one run, adopts its orphans, and ends them all when the run is over. It
/// has a session of its own and needs no last word from us, so that holds even if we are killed.
class TrialSupervisor {
 public:
  /// Create it with no other thread running. Throws SystemError.
  TrialSupervisor(const Signals& signals, const Launch& launch);
  TrialSupervisor(const TrialSupervisor&) = delete;
  TrialSupervisor& operator=(const TrialSupervisor&) = delete;

  /// Ends the run if it still goes on, and waits until nothing is left of it.
  ~TrialSupervisor();

  /// SIGCHLD tells when to ask.
  [[nodiscard]] bool has_ended();

 private:
  Pid pid_ = 0;
  Fd lifeline_;  // closing it ends the run
};

}  // namespace lowtide::isolate
