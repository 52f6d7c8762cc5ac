#pragma once

#include "monitor/sampling/progress.h"
#include "monitor/sampling/tree.h"

namespace lowtide {

/// Takes each probe's word. Without one, a worker is known by the name that torch gives it, and a
/// trainer by having workers or, failing that, by being the largest process of its rank. A
/// process with no rank of its own has its parent's.
void assign_roles(Members& members, const Progress& progress);

}  // namespace lowtide
