#pragma once

#include "monitor/sampling/journal.h"
#include "monitor/summary/run_summary.h"
#include "platform/file.h"

namespace lowtide {

/// What a finished, live or cut-off recording adds up to; for the last, with what this machine's
/// logs say of it. Damage goes to `say`. Throws Error.
RunSummary replay(const fs::path& recording, const Journal::Say& say);

}  // namespace lowtide
