#pragma once

#include <vector>

#include "monitor/summary/run_summary.h"
#include "report/passage.h"

namespace lowtide {

/// The rescue, the attempts and the fixes, where there were any.
std::vector<Passage> passages_on_actions(const RunSummary& summary);

}  // namespace lowtide
