#include "monitor/policy/headroom.h"
#include "monitor/policy/near_oom.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("a second trainer gets a trend of its own") {
  HeadroomTrend trend;
  trend.add(0, GiB, 1000);
  for (int step = 1; step < 9; ++step) trend.add(step, GiB - (step * MiB), step);
  CHECK(trend.rate() == doctest::Approx(MiB));
}

TEST_CASE("a job is near OOM while it closes in on its limit, not while it stays or swings") {
  NearOom near_oom;
  const auto is_near = [&](Seconds time, Bytes held) {
    return near_oom.is_near({.time = time, .usage = {.trainer = held}}, 1000 * MiB);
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
