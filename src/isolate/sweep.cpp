#include "isolate/sweep.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "base/clock.h"
#include "host/process.h"

namespace lowtide::isolate {
namespace {

constexpr Seconds time_to_clean_up = 3;
constexpr Seconds time_for_the_watcher = 10;
constexpr Seconds longest_sweep = 60;  // another user's process, or one stuck in a driver, stays

std::vector<pid_t> descendants() {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t pid : numbered_entries("/proc").value_or(std::vector<int>{})) {
    if (const auto identity = host::read_identity("/", pid))
      children.emplace(identity->parent, pid);
  }
  std::vector<pid_t> found{::getpid()};
  for (std::size_t at = 0; at < found.size(); ++at) {
    while (const auto child = children.extract(found[at])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

/// False once there are no children left.
bool reap() {
  pid_t ended = 0;
  while ((ended = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return ended == 0;
}

}  // namespace

void end_descendants(std::optional<pid_t> watcher) {
  const auto clock = Stopwatch::wall();
  std::set<pid_t> asked;
  while (reap() && clock.elapsed() < longest_sweep) {
    for (const pid_t pid : descendants()) {
      if (pid == watcher && clock.elapsed() < time_for_the_watcher) continue;
      if (clock.elapsed() >= time_to_clean_up) {
        ::kill(pid, SIGKILL);
      } else if (asked.insert(pid).second) {
        ::kill(pid, SIGTERM);
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace lowtide::isolate
