#pragma once

#include "monitor/summary/run_summary.h"
#include "platform/file.h"

namespace lowtide {

/// Asks this machine what became of a run that was lost: whether it has restarted since, and what
/// the kernel's log, the journal and the cgroup's counter say.
Aftermath post_mortem(const fs::path& root, const RunSummary& summary);

}  // namespace lowtide
