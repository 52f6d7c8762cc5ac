#pragma once

#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Adds what a notebook's outputs and last traceback hold now, in place of what other detectors
/// made of them earlier: the user may have freed them since. Excuses a cell that only loads.
void add_notebook_findings(std::vector<Finding>& findings, const RunSummary& summary);

}  // namespace lowtide
