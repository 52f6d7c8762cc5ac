#pragma once

#include <optional>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/runs/replay.h"
#include "platform/file.h"

namespace lowtide {

/// A run, read back from the recordings of all its nodes.
struct RecordedRun {
  /// `given` is a recording, a run's folder, or a folder of runs of which the latest is taken. The
  /// default is lowtide-runs. Throws Error.
  static RecordedRun read(const std::optional<fs::path>& given, const OnReadProblem& on_problem);

  RunSummary summary;   // of the node nearest its limit
  Diagnosis diagnosis;  // of all nodes
  fs::path recording;   // that `summary` is from
};

}  // namespace lowtide
