#include "monitor/supervise/signal_sentinel.h"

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

namespace lowtide {
namespace {

using namespace std::chrono_literals;

constexpr auto longest_wait = 100ms;  // a scheduler signals the processes of a job one by one
constexpr auto longest_lead = 2s;     // the watcher may be busy when its own copy arrives

/// So that `pkill` matches the witness when it matches the job, and not when it matches lowtide.
void take_the_name_of(const std::vector<std::string>& command) {
  ::prctl(PR_SET_NAME, "signal-witness");
  const auto title = fmt::format("witness {}", fmt::join(command, " "));
  const std::span arguments(program_invocation_name,
                            read_file("/proc/self/cmdline").value_or("").size());
  if (arguments.empty()) return;
  std::ranges::fill(arguments, '\0');
  title.copy(arguments.data(), arguments.size() - 1);
}

[[noreturn]] void testify(int reports, Pid watcher, const std::vector<std::string>& command) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  take_the_name_of(command);
  for (const int fd : numbered_entries("/proc/self/fd").value_or(std::vector{0, 1, 2})) {
    if (fd != reports) ::close(fd);
  }
  sigset_t all;
  ::sigfillset(&all);
  while (::getppid() == watcher) {
    const SignalSentinel::Report report{::sigwaitinfo(&all, nullptr), SignalSentinel::Clock::now()};
    if (report.signal > 0 && ::write(reports, &report, sizeof report) < 0) break;
  }
  ::_exit(0);
}

}  // namespace

SignalSentinel::SignalSentinel(const std::vector<std::string>& command) {
  Pipe pipe;
  const Pid watcher = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw SystemError("cannot fork", errno);
  if (pid_ == 0) testify(pipe.write_end.get(), watcher, command);
  reports_ = std::move(pipe.read_end);
}

SignalSentinel::~SignalSentinel() {
  const bool is_still_ours = ::waitpid(pid_, nullptr, WNOHANG) == 0;
  if (is_still_ours && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
}

bool SignalSentinel::also_got(int signal) {
  const auto asked = Clock::now();
  while (true) {
    std::erase_if(unmatched_, [&](const Report& old) { return old.time < asked - longest_lead; });
    const auto is_it = [&](const Report& report) { return report.signal == signal; };
    const bool found = std::ranges::any_of(unmatched_, is_it);
    const auto left =
        found ? 0ms
              : std::chrono::ceil<std::chrono::milliseconds>(asked + longest_wait - Clock::now());
    pollfd waiting{.fd = reports_.get(), .events = POLLIN};
    Report report;
    if (::poll(&waiting, 1, static_cast<int>(std::max(left, 0ms).count())) <= 0 ||
        ::read(reports_.get(), &report, sizeof report) != sizeof report) {
      // All copies go: ours merge while they are pending, so the witness may have counted more.
      return std::erase_if(unmatched_, is_it) > 0;
    }
    unmatched_.push_back(report);
  }
}

}  // namespace lowtide
