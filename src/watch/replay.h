#pragma once

#include "base/file.h"
#include "diagnose/account.h"
#include "watch/journal.h"

namespace lowtide {

/// What a finished, live or cut-off recording adds up to; for the last, with what this machine's
/// logs say of it. Damage goes to `say`. Throws Error.
Account replay(const fs::path& recording, const Journal::Say& say);

}  // namespace lowtide
