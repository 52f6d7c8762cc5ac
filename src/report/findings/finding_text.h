#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/diagnose/ranks.h"

namespace lowtide {

/// A finding in words. Code is in backticks, and names from the job are not escaped.
struct FindingText {
  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;
};

FindingText text_of(const Finding& finding);

/// A sentence on how `rank` stands out, if it does.
std::optional<std::string> describe_difference(const Rank& rank);

}  // namespace lowtide
