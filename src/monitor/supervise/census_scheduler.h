#pragma once

#include <optional>

#include "monitor/policy/census_planner.h"
#include "monitor/policy/warner.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/sampler.h"

namespace lowtide {

/// Looks for the cause while the job lives: orders censuses, records them, and warns early.
class CensusScheduler {
 public:
  CensusScheduler(const Sampler& sampler, Journal& journal)
      : sampler_(sampler), journal_(journal) {}

  /// For a process that the sampler has just heard.
  std::optional<CensusOrder> order_for(const ProbeMessage& message);

  void record(Pid pid, Holdings holdings);

  /// Call it often; it looks only as often as it can afford.
  void warn();

 private:
  const Sampler& sampler_;
  Journal& journal_;
  CensusPlanner planner_;
  Warner warner_;
  Seconds next_look_ = 0;
};

}  // namespace lowtide
