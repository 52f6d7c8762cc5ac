#pragma once

#include <optional>

#include "base/pid.h"

namespace lowtide::isolate {

/// Ends and reaps all that descend from this process, which must be a subreaper: SIGTERM, and
/// SIGKILL for those that stay. A `watcher` ends once its job has, so it is given time to tidy up.
void end_descendants(std::optional<Pid> watcher);

}  // namespace lowtide::isolate
