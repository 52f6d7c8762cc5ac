#pragma once

#include "base/pid.h"
#include "base/units.h"
#include "platform/file.h"

namespace lowtide::isolate {

/// A limit for children of `pid` that leaves the machine, and the cgroup, some of what they have
/// available now. Throws Error if that cannot be read.
Bytes safe_limit(const fs::path& root, Pid pid);

}  // namespace lowtide::isolate
