#pragma once

#include <optional>

#include "monitor/policy/census_planner.h"
#include "monitor/sampling/run_log.h"
#include "monitor/sampling/sampler.h"

namespace lowtide {

/// Requests censuses when CensusPlanner wants them, and records the results.
class CensusScheduler {
 public:
  CensusScheduler(const Sampler& sampler, RunLog& run_log) : sampler_(sampler), run_log_(run_log) {}

  /// The sampler must have handled the message.
  std::optional<CensusRequest> request_for(const ProbeMessage& message);

  void record(Pid pid, Holdings holdings);
  void forget_exited_processes();

 private:
  const Sampler& sampler_;
  RunLog& run_log_;
  CensusPlanner planner_;
};

}  // namespace lowtide
