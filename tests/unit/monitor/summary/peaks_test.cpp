#include "monitor/summary/peaks.h"

#include <doctest/doctest.h>

namespace lowtide {
namespace {

TEST_CASE("a validation's memory that is freed only at the next step is not training's") {
  Peaks peaks;
  Seconds time = 0;
  for (int epoch = 1; epoch <= 8; ++epoch) {
    const auto add = [&](const char* phase, std::optional<std::string> ended, int steps,
                         Bytes total, Bytes peak) {
      peaks.add({.time = ++time,
                 .place = {phase, epoch},
                 .ended = std::move(ended),
                 .steps = steps,
                 .usage = {.trainer = total},
                 .peak = peak,
                 .rss = total});
    };
    const Bytes spike = (2 * GiB) + (epoch * MiB);
    const Bytes at_first = epoch == 1 ? GiB : spike - MiB;
    add("epoch", {}, (10 * epoch) - 10, at_first, at_first);
    add("epoch", {}, (10 * epoch) - 9, GiB, at_first);
    add("epoch", "epoch", 10 * epoch, GiB, GiB);
    add("validation", "validation", 10 * epoch, spike, spike);
  }
  CHECK(peaks.training_peak == GiB);
  CHECK(peaks.spike_in("validation").value_or(PhaseSpike{}).training_peak == GiB);
}

TEST_CASE("a validation that first looked like an epoch is measured from the training before it") {
  Peaks peaks;
  const auto add = [&](const char* phase, std::int64_t epoch, Bytes total) {
    peaks.add(Sample{.place = {phase, epoch},
                     .steps = 4,
                     .counts = {{{"epoch", 1}}},
                     .usage = {.trainer = total},
                     .peak = total});
  };
  add("epoch", 1, 400 * MiB);
  add("epoch", 2, 630 * MiB);
  add("validation", 1, 660 * MiB);
  const PhaseSpike spike = peaks.spike_in("validation").value_or(PhaseSpike{});
  CHECK(spike.training_peak == 400 * MiB);
  CHECK(spike.height == 260 * MiB);
}

}  // namespace
}  // namespace lowtide
