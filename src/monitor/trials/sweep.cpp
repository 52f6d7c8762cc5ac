#include "monitor/trials/sweep.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "platform/clock.h"
#include "platform/linux/process.h"

namespace lowtide::isolate {
namespace {

constexpr Seconds time_to_clean_up = 3;
constexpr Seconds time_for_the_watcher = 10;
constexpr Seconds longest_sweep = 60;  // another user's process, or one stuck in a driver, stays

std::vector<Pid> descendants() {
  std::multimap<Pid, Pid> children;
  for (const Pid pid : numbered_entries("/proc").value_or(std::vector<int>{})) {
    if (const auto identity = host::read_identity("/", pid))
      children.emplace(identity->parent, pid);
  }
  std::vector<Pid> found{::getpid()};
  for (std::size_t at = 0; at < found.size(); ++at) {
    while (const auto child = children.extract(found[at])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

/// False once there are no children left.
bool reap() {
  Pid ended = 0;
  while ((ended = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return ended == 0;
}

}  // namespace

void end_descendants(std::optional<Pid> watcher) {
  const auto clock = Stopwatch::wall();
  std::set<Pid> asked;
  while (reap() && clock.elapsed() < longest_sweep) {
    for (const Pid pid : descendants()) {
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
