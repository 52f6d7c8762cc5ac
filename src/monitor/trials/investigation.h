#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "monitor/trials/judge.h"
#include "monitor/trials/search.h"
#include "platform/file.h"

namespace lowtide::isolate {

/// One run of an experiment.
struct Trial {
  Variant variant;
  int number = 0;
  fs::path folder;
  bool is_reused = false;  // from before an interruption
  Vitals vitals;
  Call call = Call::failed;  // of this run together with the variant's earlier ones
};

struct Result {
  std::vector<Trial> trials;        // the original's come first
  std::optional<Symptom> symptom;   // nothing if the problem was not reproduced
  std::vector<Finding> background;  // other growth, which the minimal run has too
  Blame blame;
};

/// Where runs come from.
struct Bench {
  std::function<Trial(Variant)> run;  // gives another each time; it need not set `call`
  std::function<void(const Trial&)> on_call;
};

/// The whole experiment, from the original run to the blame. No I/O.
Result investigate(Variant original, const Bench& bench);

}  // namespace lowtide::isolate
