#include <doctest/doctest.h>

#include <cmath>
#include <csignal>

#include "base/text.h"
#include "monitor/policy/near_oom.h"
#include "monitor/runs/attribution.h"
#include "monitor/summary/outcome.h"
#include "platform/linux/kernel_log.h"

namespace lowtide {
namespace {

using host::LoggedKill;

std::vector<LoggedKill> kills_logged_in(std::string_view text) {
  host::OomLog log;
  for (const auto line : split(text, "\n")) log.read({0, std::string(line)});
  return log.take();
}

ProcessExit departed(Pid pid, Bytes bytes, std::optional<int> signal) {
  return {.time = 5, .process = {.pid = pid, .name = "python", .bytes = bytes}, .signal = signal};
}

/// Of a job whose first process is 1, after the kernel killed `victim` at 100 s.
Outcome outcome_after(const Victim& victim, const Ending& ending, const char* raised = nullptr) {
  RunSummary summary(16);
  summary.add(Header{.pid = 1});
  summary.add(OomKill{.time = 100, .victim = victim});
  if (raised != nullptr) {
    summary.add(ProbeMessage{.time = ending.time, .pid = 1, .failure = Failure{.message = raised}});
  }
  return settle(summary, ending);
}

/// Averaged as the kernel does it.
std::optional<Thrashing> thrashing_under(double share, double average) {
  Stalls stalls;
  for (int second = 0; second <= 30; second += 2) {
    stalls.add({.time = static_cast<Seconds>(second), .pressure_full = average});
    average = share + ((average - share) * std::exp(-0.2));
  }
  return stalls.thrashing();
}

}  // namespace

TEST_CASE("an old kernel's victim is the one that it killed, not the one that it chose") {
  const auto kills = kills_logged_in(R"(
bash invoked oom-killer: gfp_mask=0xd0, order=0, oom_score_adj=0
Task in /slurm/job_1/step_0 killed as a result of limit of /slurm/job_1
memory: usage 1024kB, limit 1024kB, failcnt 9
memory+swap: usage 1024kB, limit 9007199254740988kB, failcnt 0
Memory cgroup out of memory: Kill process 10 (python) score 990 or sacrifice child
Killed process 11 (a (b) c), UID 0, total-vm:900kB, anon-rss:700kB, file-rss:4kB
oom_reaper: reaped process 11 (a (b) c), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB
Out of memory (oom_kill_allocating_task): Killed process 12 (x) total-vm:9kB, anon-rss:1kB)");
  REQUIRE(kills.size() == 2);
  CHECK(kills[0].pid == 11);
  CHECK(kills[0].name == "a (b) c");
  CHECK(kills[0].bytes == 700 * KiB);
  CHECK(kills[0].cgroup == "/slurm/job_1");
  CHECK(kills[0].limit == MiB);
  CHECK(kills[1].scope == LoggedKill::Scope::machine);
  CHECK_FALSE(kills[1].cgroup);
}

TEST_CASE("systemd-oomd's wordings cover the job's cgroup and no other") {
  const auto kills = kills_logged_in(R"(
systemd-oomd[1]: Killed /a.slice/b.scope due to memory used (9) / total (10) and swap used
systemd-oomd[1]: Marked /a.slice/b.scope for killing due to memory pressure for /a.slice being 80%
systemd[2]: b.scope: systemd-oomd killed 12 process(es) in this unit.)");
  REQUIRE(kills.size() == 3);
  for (const LoggedKill& kill : kills) {
    CHECK(kill.covers("/a.slice/b.scope/inner"));
    CHECK_FALSE(kill.covers("/a.slice/b.scope2"));
    auto departure = departed(7, MiB, SIGKILL);
    departure.cgroup = "/a.slice/b.scope";
    CHECK(kills_by_daemons({&kill, 1}, {&departure, 1}).size() == 1);
  }
}

TEST_CASE("what a program writes to the kernel's log is not the kernel's word") {
  const auto line = host::parse_kernel_record("3,9,2500000,-;text\n DEVICE=x\n", 100);
  CHECK(line.value_or(host::LogLine{}).text == "text");
  CHECK(line.value_or(host::LogLine{}).time == 102.5);
  CHECK_FALSE(host::parse_kernel_record("12,9,2500000,-;text\n", 100));
}

TEST_CASE("a count is pinned only on a process that could be its victim") {
  const auto pins = [](const ProcessExit& departure, bool in_cgroup) {
    return !kills_in({.since = 4,
                      .time = 5,
                      .counted = 1,
                      .counted_in_cgroup = in_cgroup,
                      .limit = GiB,
                      .departures = {departure}})
                .empty();
  };
  CHECK(pins(departed(7, MiB, SIGKILL), true));
  CHECK(pins(departed(7, GiB, std::nullopt), false));
  CHECK_FALSE(pins(departed(7, MiB, SIGKILL), false));
  CHECK_FALSE(pins(departed(7, MiB, std::nullopt), true));
  CHECK_FALSE(pins(departed(7, GiB, 0), true));
}

TEST_CASE("the log's pid clears a job that was killed at the same moment") {
  CHECK(kills_in({.counted = 1,
                  .counted_in_cgroup = true,
                  .logged = {{.pid = 8, .name = "python"}},
                  .departures = {departed(7, GiB, SIGKILL)}})
            .empty());
}

TEST_CASE("a kill is the outcome only if the job's end follows from it") {
  using enum Outcome;
  const Victim worker{.pid = 2, .role = Role::worker};
  CHECK(outcome_after(worker, {105, exited, 1}, "worker is killed by signal") == oom_killed);
  CHECK(outcome_after(worker, {105, exited, 1}, "the loss is NaN") == exited);
  CHECK(outcome_after(worker, {101, exited, 0}) == exited);
  CHECK(outcome_after(worker, {900, exited, 1}) == exited);
  CHECK(outcome_after(worker, {110, killed, std::nullopt, SIGINT}) == killed);
  CHECK(outcome_after(worker, {110, over_limit, std::nullopt, SIGKILL}) == over_limit);
  CHECK(outcome_after({.pid = 1}, {100, over_limit, std::nullopt, SIGKILL}) == oom_killed);
}

TEST_CASE("thrashing is measured from the average, and what is left over is none") {
  CHECK(thrashing_under(50, 0).value_or(Thrashing{}).stalled == doctest::Approx(15).epsilon(0.15));
  CHECK_FALSE(thrashing_under(0, 90));
  CHECK_FALSE(thrashing_under(5, 0));
}

TEST_CASE("a job is on the brink while it closes in on its limit, not while it sits or swings") {
  NearOom brink;
  const auto is_near = [&](Seconds time, Bytes held) {
    return brink.is_near({.time = time, .usage = {.trainer = held}}, 1000 * MiB);
  };
  CHECK_FALSE(is_near(0, 100 * MiB));
  CHECK_FALSE(is_near(1, 110 * MiB));
  CHECK(is_near(2, 980 * MiB));
  CHECK_FALSE(is_near(3, 980 * MiB));
  CHECK_FALSE(is_near(4, 500 * MiB));
  CHECK_FALSE(is_near(5, 980 * MiB));
  CHECK(is_near(5.1, 995 * MiB));
}

}  // namespace lowtide
