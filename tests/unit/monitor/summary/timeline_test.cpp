#include "monitor/summary/timeline.h"

#include <doctest/doctest.h>

#include <algorithm>

namespace lowtide {
namespace {

Sample sample_at(Seconds time, const char* phase, Bytes total) {
  return {
      .time = time, .place = {phase, 1}, .usage = {.trainer = total}, .peak = total, .rss = total};
}

TEST_CASE("a long timeline is bounded, and keeps one brief spike with its phase") {
  Timeline timeline;
  for (int second = 1; second <= 100'000; ++second) {
    timeline.add(sample_at(second, "epoch", GiB));
    if (second == 777) timeline.add(sample_at(second + 0.01, "export", 9 * GiB));
  }
  const auto& points = timeline.points();
  CHECK(points.size() <= Timeline::max_points);
  CHECK(points.size() > Timeline::max_points / 2);
  CHECK(points.back().time == 100'000);

  const auto spike = std::ranges::max(points, {}, &Timeline::Point::peak);
  CHECK(spike.peak == 9 * GiB);
  CHECK(timeline.phase_names().at(spike.peak_phase) == "export");
  CHECK(spike.time - spike.length < 777.01);
  CHECK(spike.time >= 777.01);
  CHECK(spike.usage.total() < GiB + (10 * MiB));  // a mean over time, not over samples
  CHECK(std::ranges::count(points, points.back().phases, &Timeline::Point::phases) ==
        std::ssize(points) - 1);
}

TEST_CASE("a timeline stays bounded if time stands still and every phase is new") {
  Timeline timeline;
  for (int count = 0; count < 10'000; ++count) {
    timeline.add(sample_at(5, std::to_string(count).c_str(), GiB));
  }
  CHECK(timeline.points().size() <= Timeline::max_points);
  CHECK(timeline.phase_names().size() == 32);
}

TEST_CASE("the spike that ended a job is in its timeline") {
  Timeline timeline;
  timeline.add(sample_at(1, "save", GiB));
  timeline.add({.time = 2, .peak = 5 * GiB});
  REQUIRE(timeline.points().size() == 1);
  CHECK(timeline.points().back().peak == 5 * GiB);
}

TEST_CASE("validations keep their boundaries around a nested save, and are thinned evenly") {
  Timeline timeline;
  for (int count = 0; count < 1000; ++count) {
    const Seconds start = 10.0 * count;
    timeline.add(sample_at(start + 1, "epoch", GiB));
    timeline.add(sample_at(start + 2, "validation", 2 * GiB));
    timeline.add(sample_at(start + 3, "save", 4 * GiB));
    Sample end = sample_at(start + 4, "validation", 3 * GiB);
    end.ended = "validation";
    timeline.add(end);
  }
  const auto& validations = timeline.validations();
  REQUIRE(validations.size() == 251);
  CHECK(validations[1].from == 41);
  const auto& last = validations.back();
  CHECK(std::tuple(last.from, last.to) == std::tuple(9991, 9994));
  CHECK(std::tuple(last.before, last.peak, last.after) == std::tuple(GiB, 4 * GiB, 3 * GiB));
}

}  // namespace
}  // namespace lowtide
