#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "base/units.h"

namespace lowtide::isolate {

/// A limit for children of `pid` that leaves the machine, and the cgroup, some of what they have
/// available now. Throws Error if that cannot be read.
Bytes safe_limit(const fs::path& root, pid_t pid);

}  // namespace lowtide::isolate
