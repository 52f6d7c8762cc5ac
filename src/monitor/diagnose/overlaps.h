#pragma once

#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Several detectors may see the same memory. This keeps the finding that says most about it.
/// `findings` must be in the order of their detectors.
void merge_overlaps(std::vector<Finding>& findings, const RunSummary& summary);

}  // namespace lowtide
