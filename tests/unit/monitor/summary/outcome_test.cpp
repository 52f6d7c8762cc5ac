#include "monitor/summary/outcome.h"

#include <doctest/doctest.h>

#include "platform/signals.h"

namespace lowtide {
namespace {

/// Of a job whose first process is 1, after the kernel killed `victim` at 100 s.
Outcome outcome_after(const Victim& victim, const Ending& ending, const char* raised = nullptr) {
  RunSummary summary(16);
  summary.add(Header{.pid = 1});
  summary.add(OomKill{.time = 100, .victim = victim});
  if (raised != nullptr) {
    summary.add(
        ProbeMessage{.time = ending.time, .pid = 1, .failure = ExceptionInfo{.message = raised}});
  }
  return classify_outcome(summary, ending);
}

TEST_CASE("a kill is the outcome only if the job's end follows from it") {
  using enum Outcome;
  const Victim worker{.pid = 2, .role = Role::worker};
  CHECK(outcome_after(worker, {105, exited, 1}, "worker is killed by signal") == oom_killed);
  CHECK(outcome_after(worker, {105, exited, 1}, "the loss is NaN") == exited);
  CHECK(outcome_after(worker, {101, exited, 0}) == exited);
  CHECK(outcome_after(worker, {900, exited, 1}) == exited);
  CHECK(outcome_after(worker, {110, killed, std::nullopt, sigint}) == killed);
  CHECK(outcome_after(worker, {110, over_limit, std::nullopt, sigkill}) == over_limit);
  CHECK(outcome_after({.pid = 1}, {100, over_limit, std::nullopt, sigkill}) == oom_killed);
}

}  // namespace
}  // namespace lowtide
