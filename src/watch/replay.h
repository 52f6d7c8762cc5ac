#pragma once

#include "base/file.h"
#include "diagnose/account.h"
#include "watch/journal.h"

namespace lowtide {

/// What a finished, live or cut-off recording adds up to. Damage goes to `say`. Throws Error.
Account replay(const fs::path& recording, const Journal::Say& say);

}  // namespace lowtide
