#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "monitor/diagnose/diagnosis.h"

namespace lowtide {

/// A part of a run that a report must leave out.
struct ReadProblem {
  enum class Kind : std::uint8_t { damaged_lines, cut_off, node_left_out };

  Kind kind;
  std::filesystem::path recording;
  std::string detail;  // the first damage, or the notice that the summary has about the node
  std::int64_t damaged_lines = 0;
};

using OnReadProblem = std::function<void(const ReadProblem&)>;

/// Summarizes a finished, live or cut-off recording. For a cut-off one, adds what this machine's
/// logs say about its end. Throws Error.
RunHistory replay(const std::filesystem::path& recording, const OnReadProblem& on_problem);

}  // namespace lowtide
