#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

TEST_CASE("the node nearest its limit is shown, with the counts and the findings of all") {
  const auto [summary, diagnosis] = diagnose_nodes(3, 2, leak_on_rank(3));
  REQUIRE(diagnosis.nodes.size() == 3);
  CHECK(diagnosis.nodes[1].is_shown);
  CHECK(summary.count_of("save") == 20);
  CHECK(diagnosis.ranks.size() == 6);
  REQUIRE(diagnosis.findings.size() == 1);
  CHECK(diagnosis.findings[0].node == 1);
}

TEST_CASE("what all nodes show is one finding") {
  const auto findings = diagnose_nodes(128, 8, leak_on_all_ranks).diagnosis.findings;
  REQUIRE(findings.size() == 1);
  CHECK_FALSE(findings[0].node);
  CHECK(findings[0].node_spread.value_or(NodeSpread{}).others.size() == 127);
}

}  // namespace
}  // namespace lowtide::fake_runs
