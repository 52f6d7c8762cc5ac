#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

TEST_CASE("a finding of an earlier attempt is kept, from the latest that showed it") {
  RunHistory history = with_censuses(leak);
  add_attempt(history, leak, {.restarts = 1});
  add_attempt(history, no_change, {.restarts = 2});
  CHECK(diagnose_last_attempt(history.summary).findings.empty());
  const auto findings = diagnose(history).findings;
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].attempt == 2);
  CHECK_FALSE(findings[0].time_to_limit);
}

TEST_CASE("the attempts that are kept are bounded") {
  RunHistory history(16);
  for (int restarts = 0; restarts < 10'100; ++restarts) history.add(Header{.restarts = restarts});
  CHECK(history.summary.earlier_attempts.size() == 10'000);
  CHECK(history.earlier_findings.size() == 10'000);
}

}  // namespace
}  // namespace lowtide::fake_runs
