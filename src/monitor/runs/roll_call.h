#pragma once

#include "monitor/supervise/run.h"
#include "platform/file.h"

namespace lowtide {

/// Notes in its `own` folder that this node has ended so many attempts, and reads the notes of the
/// other nodes of `run`.
Run::Roll call_the_roll(const fs::path& run, const fs::path& own, int attempts);

}  // namespace lowtide
