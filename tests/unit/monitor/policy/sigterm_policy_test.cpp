#include "monitor/policy/sigterm_policy.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("a trainer is woken only once it is wanted, and never while it saves") {
  SigtermPolicy::Probes probes{{1, {.readiness = RescueReadiness{.listens = true}}}, {2, {}}};
  SigtermPolicy policy;
  CHECK(policy.decide(1, probes, false).wake.empty());
  CHECK(policy.decide(2, probes, true).wake == std::vector<Pid>{1});
  CHECK_FALSE(policy.is_awaiting(probes));
  policy.on_sigterm();
  CHECK(policy.is_awaiting(probes));
  CHECK(policy.decide(3, probes, false).wake == std::vector<Pid>{1});
  probes.at(1).saving = true;
  CHECK(policy.decide(4, probes, false).wake.empty());
}

TEST_CASE("a hung process is killed only if SIGTERM would have ended it, and not during a save") {
  SigtermPolicy::Probes probes{
      {1, {.readiness = RescueReadiness{.listens = true, .is_spared = true}}},
      {2, {.saving = true, .readiness = RescueReadiness{.listens = true}}}};
  SigtermPolicy policy;
  CHECK(policy.decide(100, probes, false).kill.empty());
  policy.on_sigterm();
  CHECK(policy.decide(200, probes, false).kill.empty());
  CHECK(policy.decide(300, probes, false).kill.empty());
  probes.at(2).saving = false;
  CHECK(policy.decide(301, probes, false).kill.empty());
  CHECK(policy.decide(310, probes, false).kill == std::vector<Pid>{1});
  CHECK_FALSE(policy.is_awaiting(probes));
}

}  // namespace lowtide
