#pragma once

#include <optional>

#include "base/file.h"
#include "diagnose/verdict.h"
#include "watch/journal.h"

namespace lowtide {

/// A run as it is read back. `account` is that of the node nearest its limit; `verdict` covers all.
struct RecordedRun {
  /// `given` is a recording, a run's folder, or a folder of runs of which the latest is taken; by
  /// default, lowtide-runs. Damage goes to `say`. Throws Error.
  static RecordedRun read(const std::optional<fs::path>& given, const Journal::Say& say);

  Account account;
  Verdict verdict;
  fs::path recording;  // that the account is of
};

}  // namespace lowtide
