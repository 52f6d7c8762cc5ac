#include "monitor/runs/oom_attribution.h"

#include <doctest/doctest.h>

#include "platform/signals.h"

namespace lowtide {
namespace {

ProcessExit exited(Pid pid, Bytes bytes, std::optional<int> signal) {
  return {.time = 5, .process = {.pid = pid, .name = "python", .bytes = bytes}, .signal = signal};
}

}  // namespace

TEST_CASE("a counted kill is attributed only to a process that could be its victim") {
  const auto is_victim = [](const ProcessExit& exit, bool in_cgroup) {
    return !kills_in({.since = 4,
                      .time = 5,
                      .counted = 1,
                      .counted_in_cgroup = in_cgroup,
                      .limit = GiB,
                      .exits = {exit}})
                .empty();
  };
  CHECK(is_victim(exited(7, MiB, sigkill), true));
  CHECK(is_victim(exited(7, GiB, std::nullopt), false));
  CHECK_FALSE(is_victim(exited(7, MiB, sigkill), false));
  CHECK_FALSE(is_victim(exited(7, MiB, std::nullopt), true));
  CHECK_FALSE(is_victim(exited(7, GiB, 0), true));
}

TEST_CASE("another pid in the log rules out a process that was killed at the same moment") {
  CHECK(kills_in({.counted = 1,
                  .counted_in_cgroup = true,
                  .logged = {{.pid = 8, .name = "python"}},
                  .exits = {exited(7, GiB, sigkill)}})
            .empty());
}

TEST_CASE("a kill by systemd-oomd hits the processes of the cgroup or unit that it names") {
  auto exit = exited(7, MiB, sigkill);
  exit.cgroup = "/a.slice/b.scope";
  const auto hits = [&](const char* cgroup) {
    const LoggedKill kill{.by = LoggedKill::By::systemd_oomd, .cgroup = cgroup};
    return kills_by_daemons({&kill, 1}, {&exit, 1}).size();
  };
  CHECK(hits("/a.slice/b.scope") == 1);
  CHECK(hits("b.scope") == 1);
  CHECK(hits("c.scope") == 0);
}

}  // namespace lowtide
