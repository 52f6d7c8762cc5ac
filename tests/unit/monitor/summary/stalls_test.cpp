#include "monitor/summary/stalls.h"

#include <doctest/doctest.h>

#include <cmath>

namespace lowtide {
namespace {

/// Averages a constant `percent` as the kernel does, starting from `average`.
std::optional<Thrashing> thrashing_under(double percent, double average) {
  StallTracker stalls;
  for (int second = 0; second <= 30; second += 2) {
    stalls.add({.time = static_cast<Seconds>(second), .pressure_full = average});
    average = percent + ((average - percent) * std::exp(-0.2));
  }
  return stalls.thrashing();
}

TEST_CASE("time stalled is recovered from the moving average") {
  CHECK(thrashing_under(50, 0).value_or(Thrashing{}).stalled == doctest::Approx(15).epsilon(0.15));
}

TEST_CASE("pressure that is low, or left over from before the job, is not thrashing") {
  CHECK_FALSE(thrashing_under(0, 90));
  CHECK_FALSE(thrashing_under(5, 0));
}

}  // namespace
}  // namespace lowtide
