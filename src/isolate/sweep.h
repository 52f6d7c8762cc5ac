#pragma once

#include <sys/types.h>

#include <optional>

namespace lowtide::isolate {

/// Ends and reaps all that descend from this process, which must be a subreaper: SIGTERM, and
/// SIGKILL for those that stay. A `watcher` ends once its job has, so it is given time to tidy up.
void end_descendants(std::optional<pid_t> watcher);

}  // namespace lowtide::isolate
