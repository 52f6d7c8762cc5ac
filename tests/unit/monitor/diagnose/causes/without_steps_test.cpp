#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

void add_sample(RunHistory& history, Seconds time, Bytes level, const Counts& counts = {}) {
  history.add(Sample{
      .time = time, .counts = counts, .usage = {.trainer = level}, .peak = level, .rss = level});
}

void add_census(RunHistory& history, Seconds time, Bytes level, const Holder& holder) {
  history.add(Census{
      .time = time, .pid = 1, .level = level, .holdings = {.moment = "peak", .holders = {holder}}});
}

/// A loop calls a function that sleeps, and the job passes its limit.
Finding dying_in_a_loop(const StackFrame& first_seen, const Holder& holder) {
  const StackFrame caller{.line = "job.py:24", .in_loop = true};
  const StackFrame asleep{.line = "job.py:17", .function = "block", .call = "sleep"};
  RunHistory history(1024);
  add_sample(history, 0, 700 * MiB);
  for (int pass = 1; pass <= 8; ++pass) {
    const Seconds time = 0.2 * pass;
    const Bytes level = (700 + (25 * pass)) * MiB;
    history.add(Height{.time = time,
                       .pid = 1,
                       .level = level,
                       .stack = {caller, pass == 1 ? first_seen : asleep}});
    add_sample(history, time, level);
  }
  add_census(history, 1.6, 900 * MiB, holder);
  history.add(Ending{.time = 2, .outcome = Outcome::over_limit});
  return first_finding(history);
}

TEST_CASE("a line that sleeps is never blamed") {
  CHECK(dying_in_a_loop({.line = "job.py:18", .function = "block"}, {}).location == "job.py:18");
  CHECK(dying_in_a_loop({.line = "job.py:19", .function = "block", .call = "print"}, {}).location ==
        "job.py:24");
}

TEST_CASE("a model that is built beside a checkpoint is a load spike, but not one beside data") {
  const StackFrame building{.line = "job.py:18", .function = "block", .builds_model = true};
  Holder holder{.path = "__main__.weights", .bytes = 448 * MiB};
  CHECK(dying_in_a_loop(building, holder).cause == Cause::fatal_spike);
  holder.checkpoint = holder.bytes;
  const Finding finding = dying_in_a_loop(building, holder);
  CHECK(finding.cause == Cause::load_spike);
  CHECK(finding.holder == holder.path);
  CHECK(finding.bytes == holder.bytes);
}

TEST_CASE("a cache that has filled is a note, even in a run too brief for a trend") {
  const auto severity = [](Bytes later_rise) {
    RunHistory history(1024);
    for (int epoch = 1; epoch <= 12; ++epoch) {
      const Holder cache{.path = "__main__.cache", .bytes = 12 * MiB * epoch};
      history.add(Census{.time = 0.02 * epoch,
                         .pid = 1,
                         .epoch = epoch,
                         .level = cache.bytes,
                         .holdings = {.moment = "peak", .holders = {cache}}});
    }
    for (const int epoch : {20, 60}) {
      Sample sample = end_of_epoch(epoch, {.trainer = (160 * MiB) + (epoch > 20 ? later_rise : 0)});
      sample.time = 0.25 + (0.001 * epoch);
      history.add(sample);
    }
    return first_finding(history).severity;
  };
  CHECK(severity(0) == Severity::note);
  CHECK(severity(480 * MiB) == Severity::problem);
}

TEST_CASE("equal models are duplicates if they were loaded more than once") {
  const auto after_loads = [](std::int64_t loads) {
    RunHistory history(1024);
    add_sample(history, 1, GiB, {{"load", loads}});
    add_census(history, 2, GiB, {.path = "__main__.nodes", .bytes = GiB / 2, .repeated = GiB / 4});
    return diagnose(history).findings;
  };
  CHECK(after_loads(1).empty());
  const auto findings = after_loads(2);
  REQUIRE(findings.size() == 1);
  CHECK(findings.front().cause == Cause::duplicate_weights);
  CHECK(findings.front().bytes == GiB / 4);
}

TEST_CASE(
    "a queue that gets longer at every census is a backlog, unless it then stays at a bound") {
  const auto has_backlog = [](bool drains) {
    RunHistory history(1024);
    for (int second = 1; second <= 40; ++second) {
      const int waiting =
          8 * (second > 8 && drains ? std::max(16 - second, 0) : std::min(second, 8));
      const Bytes bytes = 4 * MiB * waiting;
      add_sample(history, second, GiB + bytes);
      if (second > 8) continue;
      const QueueState queue{.kind = "executor", .waiting = waiting, .is_throttled = true};
      add_census(history, second, GiB + bytes, {.path = "pool", .bytes = bytes, .queue = queue});
    }
    return std::ranges::count(diagnose(history).findings, Cause::backlog, &Finding::cause) > 0;
  };
  CHECK(has_backlog(true));
  CHECK_FALSE(has_backlog(false));
}

TEST_CASE("a queue that was filled between two samples is a backlog only if memory rose later") {
  const auto has_backlog = [](Bytes final_level) {
    RunHistory history(1024);
    const QueueState queue{.kind = "queue", .waiting = 12};
    add_sample(history, 0, MiB);
    add_census(history, 0.1, 160 * MiB, {.path = "spare", .bytes = 144 * MiB, .queue = queue});
    for (const Seconds time : {0.25, 0.5, 0.75}) add_sample(history, time, final_level);
    return std::ranges::count(diagnose(history).findings, Cause::backlog, &Finding::cause) > 0;
  };
  CHECK_FALSE(has_backlog(160 * MiB));
  CHECK(has_backlog(320 * MiB));
}

TEST_CASE("the file cache is noted only for the job's own use of files after its imports") {
  const auto is_noted = [](Bytes stored, bool importing) {
    RunHistory history(1024);
    for (const int second : {0, 1}) {
      history.add(Height{.pid = 1, .importing = importing});
      history.add(ProcessSample{
          .pid = 1, .role = Role::trainer, .transferred = GiB * second, .stored = stored * second});
      history.add(Sample{.time = 1.0 * second, .rss = GiB, .page_cache = GiB * second});
    }
    return !diagnose(history).findings.empty();
  };
  CHECK(is_noted(GiB, false));
  CHECK_FALSE(is_noted(0, false));  // as through a pipe
  CHECK_FALSE(is_noted(GiB, true));
}

}  // namespace
}  // namespace lowtide::fake_runs
