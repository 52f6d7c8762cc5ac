#include "platform/child_process.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <span>

#include "base/error.h"
#include "platform/linux/children/starting.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/procfs.h"
#include "platform/linux/signals.h"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

constexpr auto report_timeout = 100ms;  // a scheduler signals the processes of a job one by one
constexpr auto max_report_age = 2s;     // this process may be busy when its own copy arrives

struct SignalReport {
  int signal = 0;
  std::chrono::steady_clock::time_point time;
};

/// So that `pkill` matches the sentinel when it matches the job, and not when it matches lowtide.
void set_process_title(const std::vector<std::string>& command) {
  ::prctl(PR_SET_NAME, "signal-witness");
  const auto title = fmt::format("witness {}", fmt::join(command, " "));
  const std::span arguments(program_invocation_name, read_or_empty("/proc/self/cmdline").size());
  if (arguments.empty()) return;
  std::ranges::fill(arguments, '\0');
  title.copy(arguments.data(), arguments.size() - 1);
}

[[noreturn]] void report_signals(int reports, Pid parent, const std::vector<std::string>& command) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  set_process_title(command);
  for (const int fd : numbered_entries("/proc/self/fd").value_or(std::vector{0, 1, 2})) {
    if (fd != reports) ::close(fd);
  }
  sigset_t all;
  ::sigfillset(&all);
  while (::getppid() == parent) {
    const SignalReport report{::sigwaitinfo(&all, nullptr), std::chrono::steady_clock::now()};
    if (report.signal > 0 && ::write(reports, &report, sizeof report) < 0) break;
  }
  ::_exit(0);
}

/// A tiny process in the job's process group, which reports each signal that it gets.
///
/// A signal sent to lowtide alone must be forwarded to the job. One sent to the whole process group
/// or cgroup, by a terminal or a scheduler, must not be, or the job would get it twice. Nothing in
/// a signal says which kind it is, but the sentinel gets only the second kind.
class SignalSentinel {
 public:
  /// Call it with all signals blocked, and with no other thread running. Throws SystemError.
  explicit SignalSentinel(const std::vector<std::string>& command) {
    Pipe pipe;
    const Pid parent = ::getpid();
    pid_ = fork_or_throw();
    if (pid_ == 0) report_signals(fd_of(pipe.write_end), parent, command);
    reports_ = std::move(pipe.read_end);
  }
  SignalSentinel(const SignalSentinel&) = delete;
  SignalSentinel& operator=(const SignalSentinel&) = delete;

  ~SignalSentinel() {
    const bool is_unreaped = ::waitpid(pid_, nullptr, WNOHANG) == 0;
    if (is_unreaped && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] Pid pid() const { return pid_; }

  /// Whether the sentinel got this signal at about the same time. Waits briefly for its report.
  bool also_got(int signal) {
    using namespace std::chrono;
    const auto asked = steady_clock::now();
    while (true) {
      std::erase_if(unmatched_,
                    [&](const SignalReport& old) { return old.time < asked - max_report_age; });
      const auto matches = [&](const SignalReport& report) { return report.signal == signal; };
      const bool found = std::ranges::any_of(unmatched_, matches);
      const auto timeout =
          found ? 0ms : ceil<milliseconds>(asked + report_timeout - steady_clock::now());
      pollfd waiting{.fd = fd_of(reports_), .events = POLLIN};
      SignalReport report;
      if (::poll(&waiting, 1, static_cast<int>(std::max(timeout, 0ms).count())) <= 0 ||
          ::read(fd_of(reports_), &report, sizeof report) != sizeof report) {
        // Drop every match: repeats of a pending signal merge, so the sentinel may have got more.
        return std::erase_if(unmatched_, matches) > 0;
      }
      unmatched_.push_back(report);
    }
  }

 private:
  Pid pid_ = 0;
  File reports_;
  std::vector<SignalReport> unmatched_;
};

/// The limit before raise_open_file_limit(), once that has been called.
std::optional<rlimit>& original_open_file_limit() {
  static std::optional<rlimit> original;
  return original;
}

Pid fork_and_exec(const std::vector<std::string>& command,
                  const std::vector<std::string>& environment) {
  const auto arguments = as_c_strings(command);
  const auto variables = as_c_strings(environment);
  Pipe failure;  // a successful exec closes it
  const Pid pid = fork_or_throw();
  int code = 0;
  if (pid == 0) {
    restore_inherited_signals();
    ::execvpe(arguments.front(), arguments.data(), variables.data());
    code = errno;
    ::_exit(::write(fd_of(failure.write_end), &code, sizeof code) < 0 ? 126 : 127);
  }
  failure.write_end = File();
  if (::read(fd_of(failure.read_end), &code, sizeof code) != sizeof code) return pid;
  ::waitpid(pid, nullptr, 0);
  throw LaunchError("cannot run '" + command.front() + "'", {code, std::generic_category()});
}

class ForkedChild final : public ChildProcess {
 public:
  ForkedChild(const SignalListener& signals, const std::vector<std::string>& command,
              const std::vector<std::string>& environment)
      : signals_(signals), sentinel_(command), status_{.helpers = {sentinel_->pid()}} {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // orphans become our children, and so stay in the tree
    status_.pid = fork_and_exec(command, environment);
  }

  void handle_signals() override {
    while (const auto info = next_signal(signals_)) {
      const auto signal = static_cast<int>(info->ssi_signo);
      const bool is_int_or_term = signal == SIGINT || signal == SIGTERM;
      if (signal == SIGINT && info->ssi_code == SI_KERNEL) saw_ctrl_c_ = true;
      if (is_int_or_term || signal == SIGQUIT) status_.exit_requested = true;
      if (signal == SIGTERM) status_.got_sigterm = true;
      if (is_int_or_term && status_.has_ended()) abandons_orphans_ = true;
      reap();
      if (signal != SIGCHLD) forward(signal);
    }
    // The shell waits for this process, which must therefore stop with the child. But if only the
    // child was sent a stop, only the child will be sent SIGCONT.
    if (is_stopped_ && stop_signal_) {
      raise_unblocked(*stop_signal_);
      stop_signal_.reset();
    }
  }

  [[nodiscard]] const Status& status() const override { return status_; }

 private:
  void forward(int signal) {
    if (!sentinel_) return;
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) stop_signal_ = signal;
    if (signal == SIGCONT) stop_signal_.reset();

    if (!sentinel_->also_got(signal)) {
      ::kill(status_.pid, signal);
    } else if (::getpgid(status_.pid) == status_.pid) {
      // The child has made its own group. Without lowtide, that group would have got the signal.
      ::kill(-status_.pid, signal);
    }
  }

  void reap() {
    int state = 0;
    Pid pid = 0;
    while ((pid = ::waitpid(-1, &state, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
      if (pid != status_.pid || status_.has_ended()) continue;
      is_stopped_ = WIFSTOPPED(state);
      if (WIFEXITED(state)) status_.exit_code = WEXITSTATUS(state);
      if (WIFSIGNALED(state)) status_.signal = WTERMSIG(state);
      if (status_.has_ended()) sentinel_.reset();
    }
    status_.has_orphans_to_await = pid == 0 && !abandons_orphans_;
    status_.ended_by_ctrl_c = saw_ctrl_c_ && status_.signal == SIGINT;
  }

  const SignalListener& signals_;
  std::optional<SignalSentinel> sentinel_;  // while the child runs
  Status status_;
  std::optional<int> stop_signal_;  // that this process has received, but not yet obeyed
  bool is_stopped_ = false;
  bool saw_ctrl_c_ = false;
  bool abandons_orphans_ = false;
};

}  // namespace

std::unique_ptr<ChildProcess> ChildProcess::start(const SignalListener& signals,
                                                  const std::vector<std::string>& command,
                                                  const std::vector<std::string>& environment) {
  if (const auto& limit = original_open_file_limit()) ::setrlimit(RLIMIT_NOFILE, &*limit);
  return std::make_unique<ForkedChild>(signals, command, environment);
}

Pid current_process_group() {
  return ::getpgrp();
}

bool is_process_group_gone(Pid group) {
  return group > 1 && ::killpg(group, 0) != 0 && errno == ESRCH;
}

void release_stdin_and_stdout() {
  const File null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(fd_of(null), fd);
}

void raise_open_file_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  original_open_file_limit() = original_open_file_limit().value_or(limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace lowtide
