#pragma once

#include <vector>

#include "monitor/summary/run_summary.h"
#include "report/passage.h"

namespace lowtide {

/// Why the job ended, or what it lived through. None if there is nothing to explain.
std::vector<Passage> passages_on_ending(const RunSummary& summary);

}  // namespace lowtide
