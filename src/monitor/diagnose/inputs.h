#pragma once

#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// The findings of --watch-inputs. They are not about memory, and need no other detector.
std::vector<Finding> find_input_faults(const RunSummary& summary);

}  // namespace lowtide
