#include "platform/linux/children/signal_sentinel.h"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <span>

#include "base/error.h"
#include "platform/file.h"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

constexpr auto report_timeout = 100ms;  // a scheduler signals the processes of a job one by one
constexpr auto max_report_age = 2s;     // this process may be busy when its own copy arrives

/// So that `pkill` matches the sentinel when it matches the job, and not when it matches lowtide.
void set_process_title(const std::vector<std::string>& command) {
  ::prctl(PR_SET_NAME, "signal-witness");
  const auto title = fmt::format("witness {}", fmt::join(command, " "));
  const std::span arguments(program_invocation_name,
                            read_file("/proc/self/cmdline").value_or("").size());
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
    const SignalSentinel::Report report{::sigwaitinfo(&all, nullptr), SignalSentinel::Clock::now()};
    if (report.signal > 0 && ::write(reports, &report, sizeof report) < 0) break;
  }
  ::_exit(0);
}

}  // namespace

SignalSentinel::SignalSentinel(const std::vector<std::string>& command) {
  Pipe pipe;
  const Pid parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw SystemError("cannot fork", last_error());
  if (pid_ == 0) report_signals(pipe.write_end.get(), parent, command);
  reports_ = std::move(pipe.read_end);
}

SignalSentinel::~SignalSentinel() {
  const bool is_unreaped = ::waitpid(pid_, nullptr, WNOHANG) == 0;
  if (is_unreaped && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
}

bool SignalSentinel::also_got(int signal) {
  const auto asked = Clock::now();
  while (true) {
    std::erase_if(unmatched_, [&](const Report& old) { return old.time < asked - max_report_age; });
    const auto matches = [&](const Report& report) { return report.signal == signal; };
    const bool found = std::ranges::any_of(unmatched_, matches);
    const auto timeout =
        found ? 0ms
              : std::chrono::ceil<std::chrono::milliseconds>(asked + report_timeout - Clock::now());
    pollfd waiting{.fd = reports_.get(), .events = POLLIN};
    Report report;
    if (::poll(&waiting, 1, static_cast<int>(std::max(timeout, 0ms).count())) <= 0 ||
        ::read(reports_.get(), &report, sizeof report) != sizeof report) {
      // Drop every copy: our own merge while they are pending, so the sentinel may have more.
      return std::erase_if(unmatched_, matches) > 0;
    }
    unmatched_.push_back(report);
  }
}

}  // namespace lowtide
