#include <doctest/doctest.h>

#include "base/text.h"
#include "platform/linux/oom/log_parser.h"

namespace lowtide {
namespace {

std::vector<LoggedKill> kills_logged_in(std::string_view text) {
  OomLogParser parser;
  for (const auto line : split(text, "\n")) parser.read({0, std::string(line)});
  return parser.take_kills();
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

TEST_CASE("each form of systemd-oomd's message covers the job's cgroup and no other") {
  const auto kills = kills_logged_in(R"(
systemd-oomd[1]: Killed /a.slice/b.scope due to memory used (9) / total (10) and swap used
systemd-oomd[1]: Marked /a.slice/b.scope for killing due to memory pressure for /a.slice being 80%
systemd[2]: b.scope: systemd-oomd killed 12 process(es) in this unit.)");
  REQUIRE(kills.size() == 3);
  for (const LoggedKill& kill : kills) {
    CHECK(kill.covers("/a.slice/b.scope/inner"));
    CHECK_FALSE(kill.covers("/a.slice/b.scope2"));
  }
}

TEST_CASE("a record that a program wrote to the kernel's log is ignored") {
  const auto line = parse_kernel_record("3,9,2500000,-;text\n DEVICE=x\n", 100);
  CHECK(line.value_or(LogLine{}).text == "text");
  CHECK(line.value_or(LogLine{}).time == 102.5);
  CHECK_FALSE(parse_kernel_record("12,9,2500000,-;text\n", 100));
}

}  // namespace lowtide
