#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/actions.h"

namespace lowtide {

struct RunSummary;

/// What is kept of one start of the job, once --restart has begun the next.
struct Attempt {
  /// With no findings.
  static Attempt of(const RunSummary& summary);

  std::string started;
  Ending ending;
  Seconds duration = 0;
  std::optional<Bytes> peak;
  std::optional<std::int64_t> steps;
  std::optional<Counts> counts;
  Actions actions;
  std::string rescue_folder;
  std::vector<Finding> findings;
};

/// One entry for each remedy, summed over all attempts.
std::vector<Fix> fixes_in(const RunSummary& summary);

}  // namespace lowtide
