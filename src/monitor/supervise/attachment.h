#pragma once

#include "base/pid.h"
#include "monitor/sampling/journal.h"
#include "monitor/supervise/signals.h"

namespace lowtide {

/// A job that is already running, watched from outside.
class Attachment {
 public:
  /// Create it before any thread. Throws Error if there is no such process.
  explicit Attachment(Pid pid);

  /// Returns when the whole tree has ended or we are told to leave, with the journal closed.
  void watch(Journal& journal);

 private:
  bool is_told_to_leave();

  Pid pid_;
  Signals signals_;
};

}  // namespace lowtide
