#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/recording/reader.h"
#include "platform/file.h"

namespace lowtide {

/// A part of a run that a report must leave out.
struct ReadProblem {
  enum class Kind : std::uint8_t { damaged_lines, cut_off, node_left_out };

  Kind kind;
  fs::path recording;
  std::string detail;  // the first damage, or the notice that the summary has about the node
  std::int64_t damaged_lines = 0;
};

using OnReadProblem = std::function<void(const ReadProblem&)>;

/// `given` is a recording, a run's folder, or a folder of runs of which the latest is taken. The
/// default is lowtide-runs. Throws Error.
fs::path find_run(const std::optional<fs::path>& given);

/// Summarizes a finished, live or cut-off recording. For a cut-off one, adds what this machine's
/// logs say about its end. Throws Error.
RunHistory replay(const fs::path& recording, const OnReadProblem& on_problem);

/// What `replay` does once it has read the records.
void complete_summary(RunSummary& summary, const RecordingState& state, const fs::path& recording,
                      const OnReadProblem& on_problem);

/// A run, read back from the recordings of all its nodes.
struct RecordedRun {
  using ReadNode = std::function<RunHistory(const fs::path& recording)>;

  /// `given` is as for `find_run`. Throws Error.
  static RecordedRun read(const std::optional<fs::path>& given, const OnReadProblem& on_problem);
  static RecordedRun of(const fs::path& run, const std::vector<fs::path>& recordings,
                        const ReadNode& read_node, const OnReadProblem& on_problem);

  RunSummary summary;   // of the node nearest its limit
  Diagnosis diagnosis;  // of all nodes
  fs::path recording;   // that `summary` is from
};

}  // namespace lowtide
