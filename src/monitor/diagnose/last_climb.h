#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "monitor/summary/activity.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// What a job was doing as it ran out of RAM, and what held its memory then.
struct LastClimb {
  /// Nothing unless the job passed --limit, was OOM-killed, or ended for a refused allocation.
  static std::optional<LastClimb> of(const RunSummary& summary);

  Seconds from = 0;
  Seconds to = 0;
  Bytes level_before = 0;        // of the job's total
  Bytes peak = 0;                // likewise
  Bytes bytes = 0;               // added by the statement at `location` or, with none, by the climb
  bool was_refused = false;      // by the allocator; otherwise the job was ended
  std::optional<Bytes> refused;  // the size of that allocation, if the error gives it

  // The rest is empty if no process was seen to climb.
  std::optional<std::int64_t> rank;
  std::int64_t steps = 0;
  std::optional<std::string> phase;
  Activity activity = Activity::unknown;
  std::vector<StackFrame> stack;
  std::optional<std::string> location;
  std::vector<Holder> holders;              // of RAM, the largest first
  std::optional<std::string> grown_holder;  // that has most of what the climb added
  Seconds census_time = 0;
};

}  // namespace lowtide
