#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <optional>

#include "platform/file.h"

namespace lowtide {

/// Turns every signal that can be caught into something to read, for the rest of this process's
/// life. Create it before any thread.
class Signals {
 public:
  Signals();  // throws SystemError

  [[nodiscard]] int fd() const { return fd_.get(); }

  /// Leaves out those that our own writes raised, such as SIGPIPE.
  std::optional<signalfd_siginfo> next();

  /// In a forked child: puts back what this process was started with.
  void restore() const;

  /// Lets a signal have its default effect on this process, stopping or ending it.
  static void suffer(int signal);

 private:
  sigset_t original_mask_{};
  struct sigaction original_child_action_{};
  Fd fd_;
};

}  // namespace lowtide
