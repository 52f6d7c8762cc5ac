#pragma once

#include "monitor/diagnose/finding.h"
#include "report/json_values.h"

namespace lowtide::json {

/// The same in a report, a comparison and an experiment.
Json describe_finding(const Finding& finding);

}  // namespace lowtide::json
