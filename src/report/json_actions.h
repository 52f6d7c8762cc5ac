#pragma once

#include "monitor/summary/run_summary.h"
#include "report/json_values.h"

namespace lowtide::json {

/// The fields that the top level shares with a row of `attempts`.
Json describe_attempt(const Attempt& attempt);

/// `attempts` and `fixes`.
Json describe_actions(const RunSummary& summary);

}  // namespace lowtide::json
