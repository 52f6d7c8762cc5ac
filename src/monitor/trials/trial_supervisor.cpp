#include "monitor/trials/trial_supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "monitor/trials/sweep.h"

namespace lowtide::isolate {
namespace {

constexpr int failed_to_start = 125;

[[noreturn]] void give_up(const char* action, const Fd& log) {
  const auto line = std::string("lowtide: ") + SystemError(action, errno).what() + '\n';
  std::string_view text = line;
  write_all(log.get(), text);
  ::_exit(failed_to_start);
}

[[noreturn]] void become_the_run(const Signals& signals, const Launch& launch, const Fd& log) {
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);  // should the keeper itself be killed
  signals.restore();
  for (const auto& [name, value] : launch.environment) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words{program_invocation_name};
  for (const auto& word : launch.arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  // By its path it gets its name in `ps`. The link still works after an upgrade has replaced it.
  const fs::path self = "/proc/self/exe";
  std::error_code ignored;
  ::execv(fs::read_symlink(self, ignored).c_str(), words.data());
  ::execv(self.c_str(), words.data());
  give_up("cannot start lowtide", log);
}

/// Nobody who waits for one of our caller's pipes or locks should have to wait for the keeper.
void let_go_of_descriptors(const Fd& log, const Fd& lifeline, const Signals& signals) {
  ::dup2(Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(log.get(), fd);
  for (const int fd : numbered_entries("/proc/self/fd").value_or(std::vector<int>{})) {
    const bool is_ours = ::fcntl(fd, F_GETFD) == FD_CLOEXEC;  // the rest are the job's
    if (is_ours && fd != log.get() && fd != lifeline.get() && fd != signals.fd()) ::close(fd);
  }
}

/// Until `run` ends or the lifeline closes. Returns `run` unless it has ended.
std::optional<Pid> await(Pid run, const Fd& lifeline, const Signals& signals) {
  std::array waiting{pollfd{.fd = lifeline.get(), .events = POLLIN},
                     pollfd{.fd = signals.fd(), .events = POLLIN}};
  while (::poll(waiting.data(), waiting.size(), -1) < 0 || waiting[0].revents == 0) {
    signalfd_siginfo signal{};
    if (::read(signals.fd(), &signal, sizeof signal) < 0) continue;
    for (Pid ended = 0; (ended = ::waitpid(-1, nullptr, WNOHANG)) > 0;) {
      if (ended == run) return std::nullopt;
    }
  }
  return run;
}

[[noreturn]] void keep(const Signals& signals, const Launch& launch, const Fd& log,
                       const Fd& lifeline) noexcept {
  ::setsid();
  ::prctl(PR_SET_NAME, "run-keeper");  // out of the way of `pkill lowtide`
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  let_go_of_descriptors(log, lifeline, signals);
  const Pid run = ::fork();
  if (run < 0) give_up("cannot fork", log);
  if (run == 0) become_the_run(signals, launch, log);
  end_descendants(await(run, lifeline, signals));
  ::_exit(0);
}

}  // namespace

TrialSupervisor::TrialSupervisor(const Signals& signals, const Launch& launch) {
  const Fd log(::open(launch.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log) throw SystemError("cannot create", launch.log, errno);
  Pipe lifeline;
  pid_ = ::fork();
  if (pid_ < 0) throw SystemError("cannot fork", errno);
  if (pid_ == 0) {
    lifeline.write_end = Fd();
    keep(signals, launch, log, lifeline.read_end);
  }
  lifeline_ = std::move(lifeline.write_end);
}

TrialSupervisor::~TrialSupervisor() {
  lifeline_ = Fd();
  if (pid_ != 0) ::waitpid(pid_, nullptr, 0);
}

bool TrialSupervisor::has_ended() {
  if (pid_ != 0 && ::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
  return pid_ == 0;
}

}  // namespace lowtide::isolate
