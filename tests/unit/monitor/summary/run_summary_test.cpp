#include "monitor/summary/run_summary.h"

#include <doctest/doctest.h>

namespace lowtide {
namespace {

Sample last_step_of(int epoch) {
  return {.time = epoch * 10.0,
          .place = {"epoch", epoch},
          .ended = "epoch",
          .counts = {{{"epoch", epoch}}},
          .usage = {GiB},
          .peak = GiB,
          .rss = GiB};
}

TEST_CASE("an epoch has the level at its end, and the peak of the validation after it") {
  RunSummary summary(1024);
  summary.add(last_step_of(1));
  summary.add(Sample{
      .time = 11, .place = {"validation", 1}, .usage = {2 * GiB}, .peak = 3 * GiB, .rss = 1});
  summary.add(Sample{.time = 12, .place = {"epoch", 2}, .usage = {GiB}, .peak = GiB, .rss = 1});
  REQUIRE(summary.epochs().size() == 1);  // the second has had no step
  CHECK(summary.epochs()[0].usage.trainer == GiB);
  CHECK(summary.epochs()[0].peak == 3 * GiB);
}

TEST_CASE("a long run is summarized in bounded memory") {
  RunSummary summary(1024);
  for (int epoch = 1; epoch <= 50'000; ++epoch) summary.add(last_step_of(epoch));
  CHECK(summary.epochs().size() <= 1024);
  CHECK(summary.epochs().front().epoch == 1);
  CHECK(summary.epochs().back().epoch == 50'000);
  CHECK(summary.by_time.samples().size() <= 256);
}

}  // namespace
}  // namespace lowtide
