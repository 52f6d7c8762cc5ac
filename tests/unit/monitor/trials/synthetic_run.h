#pragma once

#include <cmath>
#include <functional>

#include "monitor/trials/run_metrics.h"

namespace lowtide::trials {

using Level = std::function<double(int)>;  // MiB at each epoch

inline RunMetrics run_of(const Level& level, int epochs = 8, Outcome outcome = Outcome::stopped) {
  RunHistory history(64);
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Usage usage{.trainer = std::llround((1000 + level(epoch)) * MiB)};
    history.add(Sample{.time = epoch * 0.1,
                       .place = {"epoch", epoch},
                       .ended = "epoch",
                       .steps = epoch,
                       .counts = {{{"epoch", epoch}}},
                       .usage = usage,
                       .peak = usage.total(),
                       .rss = usage.total()});
  }
  history.add(Ending{.outcome = outcome, .exit_code = 0});
  return RunMetrics::of(history);
}

}  // namespace lowtide::trials
