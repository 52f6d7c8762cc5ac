#include "monitor/policy/census_planner.h"

#include <doctest/doctest.h>

#include <functional>

namespace lowtide {
namespace {

/// The seconds spent on censuses in an hour of steps, if each census takes 0.25 s.
Seconds census_seconds_per_hour(const std::function<Bytes(int second)>& level, Bytes headroom = GiB,
                                bool restarts = false) {
  CensusPlanner planner;
  Seconds spent = 0;
  for (int second = 1; second <= 3600; ++second) {
    const ProbeMessage message{
        .pid = restarts ? second : 1, .moment = "step", .role = Role::trainer, .steps = second};
    const auto now = static_cast<Seconds>(second);
    if (planner.consider(message, {.now = now, .anonymous = level(second), .headroom = headroom})) {
      Census census{
          .time = now, .pid = message.pid, .holdings = {.moment = "step", .seconds = 0.25}};
      planner.receive(census);
      spent += 0.25;
    }
  }
  return spent;
}

/// Grows for 9 s with no steps, where no holder explains it. Whether a census went deep.
bool grow_without_steps(CensusPlanner& planner, const Height& height, Holdings cost) {
  bool went_deep = false;
  cost.moment = "peak";
  for (int second = 1; second <= 9; ++second) {
    const auto now = static_cast<Seconds>(second);
    const auto request = planner.consider({.pid = 1, .moment = "peak", .height = height},
                                          {.now = now, .anonymous = 100 * MiB * second});
    if (!request) continue;
    went_deep = went_deep || request->deep;
    Census census{.time = now, .pid = 1, .holdings = cost};
    planner.receive(census);
  }
  return went_deep;
}

}  // namespace

TEST_CASE("a census goes deep when what is held for a while keeps getting lost") {
  CensusPlanner planner;
  bool went_deep = false;
  for (int step = 1; step <= 8; ++step) {
    const ProbeMessage message{.pid = 1, .moment = "step", .role = Role::trainer, .steps = step};
    const auto request = planner.consider(message, {.anonymous = GiB + (20 * MiB * step)});
    if (!request) continue;
    went_deep = went_deep || request->deep;
    Census census{.pid = 1, .holdings = {.moment = "step"}};
    census.holdings.holders = {{.path = "__main__.report", .bytes = 20 * MiB * (step % 2)}};
    planner.receive(census);
  }
  CHECK(went_deep);
}

TEST_CASE("a job with no steps has censuses only while it reaches new heights") {
  CensusPlanner planner;
  int while_growing = 0;
  int afterwards = 0;
  for (int second = 1; second <= 3600; ++second) {
    const auto now = static_cast<Seconds>(second);
    const Bytes size = (20 * MiB * std::min(second, 600)) + (second % 3 * MiB);
    if (!planner.consider({.pid = 1, .moment = "peak"}, {.now = now, .anonymous = size})) continue;
    Census census{.time = now, .pid = 1, .holdings = {.moment = "peak", .seconds = 0.05}};
    planner.receive(census);
    ++(second <= 602 ? while_growing : afterwards);
  }
  CHECK(while_growing >= 5);
  CHECK(while_growing < 40);
  CHECK(afterwards == 1);  // the second look, since none of them found the holder
}

TEST_CASE("a census that missed a rise is repeated once, when the process has come to rest") {
  const auto count_censuses = [](Bytes found, const std::function<Bytes(int second)>& size) {
    CensusPlanner planner;
    int taken = 0;
    for (int second = 1; second <= 8; ++second) {
      const auto now = static_cast<Seconds>(second);
      const CensusPlanner::Reading reading{.now = now, .anonymous = size(second)};
      if (!planner.consider({.pid = 1, .moment = "peak"}, reading)) continue;
      Census census{.time = now, .pid = 1, .holdings = {.moment = "peak"}};
      census.holdings.holders = {{.path = "__main__.parts", .bytes = found}};
      planner.receive(census);
      ++taken;
    }
    return taken;
  };
  const auto resting = [](int) { return 200 * MiB; };
  CHECK(count_censuses(0, resting) == 2);
  CHECK(count_censuses(190 * MiB, resting) == 1);
  CHECK(count_censuses(0, [](int second) { return (200 + (2 * second)) * MiB; }) == 1);
  CHECK(count_censuses(0, [](int second) { return (second == 1 ? 200 : 100) * MiB; }) == 1);
}

TEST_CASE("a census before any step goes deep only in the job's work") {
  const auto goes_deep = [](const StackFrame& frame, const Holdings& cost = {}) {
    CensusPlanner planner;
    return grow_without_steps(planner, {.stack = {frame}}, cost);
  };
  CHECK(goes_deep({.function = "main", .in_loop = true}));
  CHECK_FALSE(goes_deep({.function = "main", .call = "rand"}));
  CHECK_FALSE(goes_deep({.function = "Frames.__init__", .in_loop = true}));
  SUBCASE("and a busy machine does not use up the time for it") {
    CHECK(goes_deep({.in_loop = true}, {.seconds = 0.5, .cpu_seconds = 0.05}));
    CHECK_FALSE(goes_deep({.in_loop = true}, {.seconds = 0.5, .cpu_seconds = 0.5}));
  }
}

TEST_CASE("a slow census in set-up leaves time for the first step's, but no more than a second") {
  CensusPlanner planner;
  grow_without_steps(planner, {}, {.seconds = 9});
  int taken = 0;
  for (int step = 1; step <= 10; ++step) {
    const ProbeMessage message{.pid = 1, .moment = "step", .role = Role::trainer, .steps = step};
    if (!planner.consider(message, {.now = 13, .anonymous = GiB * step})) continue;
    Census census{.time = 13, .pid = 1, .holdings = {.moment = "step", .seconds = 0.4}};
    planner.receive(census);
    ++taken;
  }
  CHECK(taken == 3);
}

TEST_CASE("a process that has grown past --limit is owed one census, unless the kernel is near") {
  const ProbeMessage message{.pid = 1, .moment = "peak"};
  CensusPlanner::Reading reading{.anonymous = GiB, .headroom = 0, .kernel_headroom = GiB};
  CensusPlanner planner;
  CHECK(planner.is_owed_census(message, GiB));
  CHECK(planner.consider(message, reading));
  CHECK(planner.is_owed_census(message, GiB));
  Census census{.pid = 1, .holdings = {.moment = "peak"}};
  planner.receive(census);
  CHECK_FALSE(planner.is_owed_census(message, 2 * GiB));

  CensusPlanner near_kernel;
  reading.kernel_headroom = 32 * MiB;
  CHECK_FALSE(near_kernel.consider(message, reading));
  CHECK_FALSE(near_kernel.is_owed_census(message, GiB));
}

TEST_CASE("censuses are few, and keep to their share of the time") {
  CHECK(census_seconds_per_hour([](int second) { return GiB + (second % 7 * MiB); }) == 0.25);
  CHECK(census_seconds_per_hour([](int second) { return GiB + (10 * MiB * second); }) < 10);
  CHECK(census_seconds_per_hour([](int) { return GiB; }, GiB, true) < 0.015 * 3600);
  CHECK(census_seconds_per_hour([](int second) { return second * MiB; }, 32 * MiB) == 0);
}

}  // namespace lowtide
