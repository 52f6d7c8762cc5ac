#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Why a job ended as it did, or what it lived through. The job's own text is in it unescaped.
struct Explanation {
  std::string cause;  // an id from docs/causes.md
  Confidence confidence = Confidence::confirmed;
  bool fatal = true;  // it is what ended the job
  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;
  std::vector<std::string> quotes;  // lines of a log, or of an exception

  std::optional<Victim> victim;
  std::optional<Place> place;
  std::optional<OomKill> kill;
  std::optional<Failure> failure;
  std::optional<GpuOom> gpu_oom;
  std::optional<DescriptorUse> descriptors;
};

/// Nothing if the outcome says all that is known.
std::optional<Explanation> explain_ending(const RunSummary& summary);

/// What the recording does and does not show of the kernel's OOM killer.
std::string account_of_kills(const RunSummary& summary);

}  // namespace lowtide
