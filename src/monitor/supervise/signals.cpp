#include "monitor/supervise/signals.h"

#include <unistd.h>

#include "base/error.h"

namespace lowtide {

Signals::Signals() {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &original_mask_);
  const struct sigaction by_default{};  // with SIGCHLD ignored, the job's exit code would be lost
  ::sigaction(SIGCHLD, &by_default, &original_child_action_);
  fd_ = Fd(::signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd_) throw SystemError("cannot listen for signals", errno);
}

std::optional<signalfd_siginfo> Signals::next() {
  signalfd_siginfo signal{};
  while (::read(fd_.get(), &signal, sizeof signal) == sizeof signal) {
    if (static_cast<Pid>(signal.ssi_pid) != ::getpid()) return signal;
  }
  return std::nullopt;
}

void Signals::restore() const {
  ::sigaction(SIGCHLD, &original_child_action_, nullptr);
  ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

void Signals::suffer(int signal) {
  sigset_t one;
  ::sigemptyset(&one);
  ::sigaddset(&one, signal);
  ::pthread_kill(::pthread_self(), signal);
  ::pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &one, nullptr);
}

}  // namespace lowtide
