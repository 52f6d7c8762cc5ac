#include "monitor/policy/rescue_planner.h"

#include <doctest/doctest.h>

#include <cmath>
#include <functional>

namespace lowtide {
namespace {

constexpr Bytes memory_limit = 4 * GiB;

/// Simulates a job of `size_at(time)` MiB, until its alarm or for ten minutes.
std::optional<Alarm> alarm_for(const std::function<double(Seconds)>& size_at,
                               RescueReadiness readiness = {.poll_interval = 0.05,
                                                            .state_bytes = 256 * MiB}) {
  RescuePlanner planner;
  for (int tick = 0; tick < 9000; ++tick) {
    const Seconds now = tick * 0.07;
    const RescuePlanner::Reading reading{
        .now = now,
        .headroom = {memory_limit - std::llround(size_at(now) * MiB), memory_limit, Threat::flag},
        .progress = 1 + std::llround(now / readiness.poll_interval),
        .readiness = readiness};
    planner.observe(reading);
    if (const auto alarm = planner.assess(reading)) return alarm;
  }
  return std::nullopt;
}

Alarm required_alarm_for(const std::function<double(Seconds)>& size_at,
                         RescueReadiness readiness = {.poll_interval = 0.05,
                                                      .state_bytes = 256 * MiB}) {
  const auto alarm = alarm_for(size_at, readiness);
  REQUIRE(alarm);
  return alarm.value_or(Alarm{});
}

}  // namespace

TEST_CASE("a leak of any rate is caught in time to save, and not much sooner") {
  for (const double rate : {6.0, 10.0, 50.0, 200.0, 500.0}) {
    const Alarm alarm = required_alarm_for([&](Seconds now) { return 500 + (rate * now); });
    CHECK(static_cast<double>(alarm.rate) / MiB == doctest::Approx(rate).epsilon(0.01));
    CHECK(static_cast<double>(alarm.headroom) / MiB > 32 + (2.5 * rate));
    CHECK(static_cast<double>(alarm.headroom) / MiB < 70 + (4 * rate));
  }
}

TEST_CASE("a warm-up that levels off is left alone, and so are single large allocations") {
  CHECK_FALSE(alarm_for([](Seconds now) { return std::min(500 + (50 * now), 3277.0); }));
  CHECK_FALSE(alarm_for([](Seconds now) { return now < 9 ? 500 : 3600; }));
  CHECK_FALSE(
      alarm_for([](Seconds now) { return 500 + (1500 * std::min(std::floor(now / 9), 2.0)); }));
  CHECK_FALSE(
      alarm_for([](Seconds now) { return now < 9 ? 3600 : 500 + std::min(now * 9, 2000.0); }));
}

TEST_CASE("a spike that recurs counts against a floor that rises") {
  const auto spike = [](Seconds now) { return std::fmod(now, 20) > 19.7 ? 1500 : 0; };
  CHECK_FALSE(alarm_for([&](Seconds now) { return 2300 + spike(now); }));
  const auto size_at = [&](Seconds now) { return 500 + (10 * now) + spike(now); };
  CHECK(required_alarm_for(size_at).time < 209);  // from then on, a spike would not fit
}

TEST_CASE("a leak in stairs is caught before the stair that would not fit") {
  const auto size_at = [](Seconds now) { return 500 + (400 * std::floor(now / 30)); };
  CHECK(required_alarm_for(size_at).headroom == 396 * MiB);
}

TEST_CASE("a job that polls seldom is asked two polls ahead") {
  const auto size_at = [](Seconds now) { return 500 + (10 * now); };
  CHECK(required_alarm_for(size_at, {.polls = 1, .poll_interval = 30}).headroom > 600 * MiB);
}

TEST_CASE("three polls are enough where they are far apart") {
  const auto size_at = [](Seconds now) { return 500 + (50 * now); };
  CHECK(required_alarm_for(size_at, {.polls = 1, .poll_interval = 25}).time < 40);
}

TEST_CASE("stalls count only once they last") {
  RescuePlanner planner;
  const auto is_alarmed = [&](Seconds now, double stall_percent) {
    const RescuePlanner::Reading reading{
        .now = now, .headroom = {GiB, memory_limit}, .stall_percent = stall_percent};
    planner.observe(reading);
    return planner.assess(reading).has_value();
  };
  CHECK_FALSE(is_alarmed(0, 60));
  CHECK_FALSE(is_alarmed(4, 3));
  CHECK_FALSE(is_alarmed(6, 60));
  CHECK(is_alarmed(11, 60));
}

}  // namespace lowtide
