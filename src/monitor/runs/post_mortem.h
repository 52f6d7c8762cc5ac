#pragma once

#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Finds out what became of a run whose recording has no ending: whether this machine has rebooted
/// since, and what the kernel's log, the journal and the cgroup's kill counter say.
PostMortem read_post_mortem(const RunSummary& summary);

}  // namespace lowtide
