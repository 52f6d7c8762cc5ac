#pragma once

#include <vector>

#include "monitor/trials/run_metrics.h"

namespace lowtide::trials {

/// How the findings changed from one run to another.
struct Comparison {
  static Comparison of(const RunMetrics& before, const RunMetrics& after);

  struct Pair {
    Finding before;
    Finding after;
  };

  std::vector<Finding> gone;
  std::vector<Finding> unproven;  // not seen again, but the later run could not have shown them
  std::vector<Pair> remaining;
  std::vector<Finding> added;
};

}  // namespace lowtide::trials
