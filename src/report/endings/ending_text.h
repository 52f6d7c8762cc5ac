#pragma once

#include <string>
#include <vector>

#include "monitor/diagnose/explanation.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// An ending in words. Code is in backticks, and text from the job is not escaped.
struct EndingText {
  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;               // may be empty
  std::vector<std::string> quotes;  // lines of a log, or of an exception
};

EndingText text_of(const Explanation& explanation);

/// What the recording does and does not show of OOM kills.
std::string describe_oom_kills(const RunSummary& summary);

}  // namespace lowtide
