// A supervisor process starts the instance, adopts its orphans, and ends them all afterwards. It
// has its own session and watches a pipe, so it does that even if its parent is killed.

#include "platform/child_tree.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <map>
#include <set>
#include <thread>
#include <tuple>

#include "base/error.h"
#include "platform/clock.h"
#include "platform/folder.h"
#include "platform/linux/children/namespaces.h"
#include "platform/linux/children/sandbox.h"
#include "platform/linux/children/starting.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/procfs.h"
#include "platform/linux/signals.h"
#include "platform/process.h"

namespace lowtide {
namespace {

constexpr int failed_to_start = 125;
constexpr Seconds grace_before_kill = 3;
constexpr Seconds grace_for_instance = 10;  // it finishes its recording once its job has ended
constexpr Seconds cleanup_timeout = 60;     // for another user's process, or one stuck in a driver

[[noreturn]] void exit_with_error(const std::exception& error, const File& log) {
  std::ignore = log.write(std::string("lowtide: ") + error.what() + '\n');
  ::_exit(failed_to_start);
}

[[noreturn]] void exec_this_program(const ChildTree::Command& command,
                                    const std::optional<Scratch>& scratch, const File& log) {
  // The real path gives the right name in `ps`. The link works even after an upgrade removed it.
  const fs::path self = "/proc/self/exe";
  const auto program = current_program();
  try {
    if (scratch) {
      enter_sandbox(*scratch, fs::canonical(folder_of(command.log)),
                    command.offline ? Network::offline : Network::shared);
    } else if (command.offline) {
      close_network_if_allowed();
    }
  } catch (const std::exception& error) {
    exit_with_error(error, log);
  }
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);  // in case the supervisor is killed
  restore_inherited_signals();
  for (const auto& [name, value] : command.environment) ::setenv(name.c_str(), value.c_str(), 1);
  auto words = as_c_strings(command.arguments);
  words.insert(words.begin(), program_invocation_name);
  ::execv(program.c_str(), words.data());
  ::execv(self.c_str(), words.data());
  exit_with_error(SystemError("cannot start lowtide", last_error()), log);
}

/// Nobody who waits for one of the parent's pipes or locks should have to wait for the supervisor.
void release_parent_descriptors(int log, int lifeline, int signals) {
  ::dup2(fd_of(File(::open("/dev/null", O_RDONLY | O_CLOEXEC))), STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(log, fd);
  for (const int fd : numbered_entries("/proc/self/fd").value_or(std::vector<int>{})) {
    const bool is_ours = ::fcntl(fd, F_GETFD) == FD_CLOEXEC;  // the job inherits the others
    if (is_ours && fd != log && fd != lifeline && fd != signals) ::close(fd);
  }
}

/// Waits until `instance` ends or the lifeline closes. Returns `instance` if it still runs.
std::optional<Pid> await_instance(Pid instance, int lifeline, int signals) {
  std::array fds{pollfd{.fd = lifeline, .events = POLLIN}, pollfd{.fd = signals, .events = POLLIN}};
  while (::poll(fds.data(), fds.size(), -1) < 0 || fds[0].revents == 0) {
    signalfd_siginfo info{};
    if (::read(signals, &info, sizeof info) < 0) continue;
    for (Pid ended = 0; (ended = ::waitpid(-1, nullptr, WNOHANG)) > 0;) {
      if (ended == instance) return std::nullopt;
    }
  }
  return instance;
}

/// False once there are no children left.
bool reap_children() {
  Pid ended = 0;
  while ((ended = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return ended == 0;
}

/// Children, grandchildren and so on, parents first. Empty if processes cannot be listed.
std::vector<Pid> descendants_of(Pid ancestor) {
  std::multimap<Pid, Pid> children;
  for (const Pid pid : numbered_entries("/proc").value_or(std::vector<Pid>{})) {
    if (const auto info = Process(pid).info()) children.emplace(info->parent, pid);
  }
  std::vector<Pid> found{ancestor};
  for (std::size_t at = 0; at < found.size(); ++at) {
    while (const auto child = children.extract(found[at])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

void end_descendants(std::optional<Pid> instance) {
  const auto clock = Stopwatch::wall();
  std::set<Pid> terminated;
  while (reap_children() && clock.elapsed() < cleanup_timeout) {
    for (const Pid pid : descendants_of(::getpid())) {
      if (pid == instance && clock.elapsed() < grace_for_instance) continue;
      if (clock.elapsed() >= grace_before_kill) {
        kill_process(pid);
      } else if (terminated.insert(pid).second) {
        terminate_process(pid);
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

[[noreturn]] void supervise_tree(const ChildTree::Command& command, const File& log, int lifeline,
                                 int signals) noexcept {
  ::setsid();
  ::prctl(PR_SET_NAME, "run-keeper");  // so that `pkill lowtide` spares it
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  release_parent_descriptors(fd_of(log), lifeline, signals);
  try {
    std::optional<Scratch> scratch;
    if (command.sandbox) scratch.emplace(command.sandbox->scratch_parent);
    const Pid instance = fork_or_throw();
    if (instance == 0) exec_this_program(command, scratch, log);
    end_descendants(await_instance(instance, lifeline, signals));
  } catch (const std::exception& error) {
    exit_with_error(error, log);
  }
  ::_exit(0);
}

}  // namespace

struct ChildTree::Native {
  Pid supervisor = 0;
  File lifeline;  // the supervisor ends the tree when this is closed
};

ChildTree::ChildTree(const SignalListener& signals, const Command& command)
    : native_(std::make_unique<Native>()) {
  const File log = open_or_throw(command.log, OpenMode::append, "cannot create");
  Pipe lifeline;
  native_->supervisor = fork_or_throw();
  if (native_->supervisor == 0) {
    lifeline.write_end = File();
    supervise_tree(command, log, fd_of(lifeline.read_end), fd_of(signals.events()));
  }
  native_->lifeline = std::move(lifeline.write_end);
}

ChildTree::~ChildTree() {
  native_->lifeline = File();
  if (native_->supervisor != 0) ::waitpid(native_->supervisor, nullptr, 0);
}

bool ChildTree::has_ended() {
  if (native_->supervisor != 0 && ::waitpid(native_->supervisor, nullptr, WNOHANG) != 0)
    native_->supervisor = 0;
  return native_->supervisor == 0;
}

}  // namespace lowtide
