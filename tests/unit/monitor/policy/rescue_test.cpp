#include <doctest/doctest.h>

#include <cmath>
#include <functional>

#include "monitor/policy/rescue_planner.h"
#include "monitor/policy/stop_policy.h"

namespace lowtide {
namespace {

constexpr Bytes limit = 4 * GiB;

/// Follows a job whose size in MiB is `size_at` each time, to its alarm or for ten minutes.
std::optional<Alarm> alarm_for(const std::function<double(Seconds)>& size_at,
                               RescueReadiness readiness = {.gap = 0.05, .state = 256 * MiB}) {
  RescuePlanner planner;
  for (int tick = 0; tick < 9000; ++tick) {
    const Seconds now = tick * 0.07;
    const RescuePlanner::Reading reading{
        .now = now,
        .room = {limit - std::llround(size_at(now) * MiB), limit, Threat::flag},
        .work = 1 + std::llround(now / readiness.poll_interval),
        .readiness = readiness};
    planner.observe(reading);
    if (const auto alarm = planner.assess(reading)) return alarm;
  }
  return std::nullopt;
}

Alarm sure_alarm_for(const std::function<double(Seconds)>& size_at,
                     RescueReadiness readiness = {.gap = 0.05, .state = 256 * MiB}) {
  const auto alarm = alarm_for(size_at, readiness);
  REQUIRE(alarm);
  return alarm.value_or(Alarm{});
}

}  // namespace

TEST_CASE("a leak of any pace is caught in time to save, and not much sooner") {
  for (const double pace : {6.0, 10.0, 50.0, 200.0, 500.0}) {
    const Alarm alarm = sure_alarm_for([&](Seconds now) { return 500 + (pace * now); });
    CHECK(static_cast<double>(alarm.rate) / MiB == doctest::Approx(pace).epsilon(0.01));
    CHECK(static_cast<double>(alarm.headroom) / MiB > 32 + (2.5 * pace));
    CHECK(static_cast<double>(alarm.headroom) / MiB < 70 + (4 * pace));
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
  CHECK(sure_alarm_for(size_at).time < 209);  // from then on, a spike would not fit
}

TEST_CASE("a leak in stairs is caught before the stair that would not fit") {
  const auto size_at = [](Seconds now) { return 500 + (400 * std::floor(now / 30)); };
  CHECK(sure_alarm_for(size_at).room == 396 * MiB);
}

TEST_CASE("a job that polls seldom is asked two polls ahead") {
  const auto size_at = [](Seconds now) { return 500 + (10 * now); };
  CHECK(sure_alarm_for(size_at, {.polls = 1, .gap = 30}).room > 600 * MiB);
}

TEST_CASE("three polls are enough where they are far apart") {
  const auto size_at = [](Seconds now) { return 500 + (50 * now); };
  CHECK(sure_alarm_for(size_at, {.polls = 1, .gap = 25}).time < 40);
}

TEST_CASE("a second trainer gets a trend of its own") {
  RoomTrend trend;
  trend.add(0, GiB, 1000);
  for (int step = 1; step < 9; ++step) trend.add(step, GiB - (step * MiB), step);
  CHECK(trend.rate() == doctest::Approx(MiB));
}

TEST_CASE("stalls count only once they last") {
  RescuePlanner planner;
  const auto is_alarmed = [&](Seconds now, double stalled) {
    const RescuePlanner::Reading reading{.now = now, .room = {GiB, limit}, .stalled = stalled};
    planner.observe(reading);
    return planner.assess(reading).has_value();
  };
  CHECK_FALSE(is_alarmed(0, 60));
  CHECK_FALSE(is_alarmed(4, 3));
  CHECK_FALSE(is_alarmed(6, 60));
  CHECK(is_alarmed(11, 60));
}

TEST_CASE("past --limit, a job that can answer gets a moment, unless it is far past") {
  using Action = Guard::Action;
  Situation situation{.now = 1, .memory = GiB + MiB, .rescue = {.can_answer = true}};
  Guard patient({.memory = GiB, .rescue = true});
  CHECK(patient.decide(situation) == Action::none);
  CHECK(patient.is_out_of_memory());
  Guard answered = patient;
  CHECK(answered.decide({.now = 2, .stopping = true, .rescue = {.is_done = true}}) !=
        Action::terminate);
  CHECK(answered.outcome() == Outcome::rescued);

  Guard outrun = patient;
  CHECK(outrun.decide({.now = 2, .memory = 2 * GiB, .rescue = situation.rescue}) ==
        Action::terminate);
  situation.now = 4;
  CHECK(patient.decide(situation) == Action::terminate);
  CHECK(patient.outcome() == Outcome::over_limit);
}

TEST_CASE("the kernel's limit ends a job only under --rescue") {
  const Situation situation{.now = 1, .is_exhausted = true};
  CHECK(Guard({.memory = GiB}).decide(situation) == Guard::Action::none);
  CHECK(Guard({.rescue = true}).decide(situation) == Guard::Action::terminate);
}

}  // namespace lowtide
