#pragma once

#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/progress.h"

namespace lowtide {

/// Sets each process's role and rank, from its probe if it has one. Otherwise a worker is known by
/// the name that torch gives it, and a trainer by having workers or by being the largest process of
/// its rank. A process with no rank of its own gets its parent's.
void assign_roles(TrackedProcesses& processes, const JobProgress& progress);

}  // namespace lowtide
