#include "platform/linux/signals.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "platform/linux/file_descriptor.h"

namespace lowtide {
namespace {

static_assert(sighup == SIGHUP && sigint == SIGINT && sigbus == SIGBUS && sigkill == SIGKILL &&
              sigterm == SIGTERM);

struct InheritedSignals {
  sigset_t mask;
  struct sigaction child_action;
};

InheritedSignals& inherited_signals() {
  static InheritedSignals inherited{};
  return inherited;
}

}  // namespace

std::string describe_signal(int signal) {
  return ::strsignal(signal);
}

void terminate_process(Pid pid) {
  ::kill(pid, SIGTERM);
}

void resume_process(Pid pid) {
  ::kill(pid, SIGCONT);
}

void kill_process(Pid pid) {
  ::kill(pid, SIGKILL);
}

void wake_process(Pid pid) {
  ::kill(pid, SIGURG);
}

SignalListener::SignalListener() {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &inherited_signals().mask);
  const struct sigaction by_default{};  // with SIGCHLD ignored, a child's exit code would be lost
  ::sigaction(SIGCHLD, &by_default, &inherited_signals().child_action);
  events_ = EventSource{::signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC)};
  if (events_ == EventSource::none) throw SystemError("cannot listen for signals", last_error());
}

SignalListener::~SignalListener() {
  ::close(fd_of(events_));
}

std::optional<ExitRequest> SignalListener::next_exit_request() const {
  while (const auto info = next_signal(*this)) {
    const auto signal = static_cast<int>(info->ssi_signo);
    struct sigaction action{};
    const bool is_ignored =
        ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
    if (signal == SIGTSTP) raise_unblocked(signal);
    if (signal == SIGINT || signal == SIGTERM || signal == SIGQUIT ||
        (signal == SIGHUP && !is_ignored)) {
      return ExitRequest{signal, info->ssi_code == SI_KERNEL, is_ignored};
    }
  }
  return std::nullopt;
}

std::optional<signalfd_siginfo> next_signal(const SignalListener& listener) {
  signalfd_siginfo info{};
  while (::read(fd_of(listener.events()), &info, sizeof info) == sizeof info) {
    if (static_cast<Pid>(info.ssi_pid) != ::getpid()) return info;
  }
  return std::nullopt;
}

void restore_inherited_signals() {
  ::sigaction(SIGCHLD, &inherited_signals().child_action, nullptr);
  ::sigprocmask(SIG_SETMASK, &inherited_signals().mask, nullptr);
}

void raise_unblocked(int signal) {
  sigset_t one;
  ::sigemptyset(&one);
  ::sigaddset(&one, signal);
  ::pthread_kill(::pthread_self(), signal);
  ::pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &one, nullptr);
}

std::vector<bool> wait_for_events(std::initializer_list<EventSource> sources, Seconds timeout) {
  std::vector<pollfd> fds;
  for (const EventSource source : sources) fds.push_back({.fd = fd_of(source), .events = POLLIN});
  ::poll(fds.data(), fds.size(), static_cast<int>(std::ceil(std::max(timeout, 0.0) * 1000)));
  std::vector<bool> ready(fds.size());
  for (std::size_t i = 0; i < fds.size(); ++i) ready[i] = fds[i].revents != 0;
  return ready;
}

}  // namespace lowtide
