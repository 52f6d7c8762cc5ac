#pragma once

#include <sys/signalfd.h>

#include <optional>

#include "platform/signals.h"

namespace lowtide {

/// On Linux, an EventSource is a descriptor.
inline int fd_of(EventSource source) {
  return static_cast<int>(source);
}

/// Leaves out signals that this process's own writes raised, such as SIGPIPE.
std::optional<signalfd_siginfo> next_signal(const SignalListener& listener);

/// In a forked child: undoes what SignalListener changed.
void restore_inherited_signals();

/// Unblocks one signal and raises it, so that it stops or ends this process.
void raise_unblocked(int signal);

}  // namespace lowtide
