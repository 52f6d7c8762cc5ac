#pragma once

#include <optional>

#include "monitor/diagnose/verdict.h"
#include "monitor/sampling/journal.h"
#include "platform/file.h"

namespace lowtide {

/// A run as it is read back. `summary` is that of the node nearest its limit; `verdict` covers all.
struct RecordedRun {
  /// `given` is a recording, a run's folder, or a folder of runs of which the latest is taken; by
  /// default, lowtide-runs. Damage goes to `say`. Throws Error.
  static RecordedRun read(const std::optional<fs::path>& given, const Journal::Say& say);

  RunSummary summary;
  Verdict verdict;
  fs::path recording;  // that the account is of
};

}  // namespace lowtide
