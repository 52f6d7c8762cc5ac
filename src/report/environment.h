#pragma once

#include <string>
#include <utility>
#include <vector>

#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Names and their values, neither escaped.
struct Facts {
  std::string title;
  std::vector<std::pair<std::string, std::string>> entries;
};

/// What a maintainer would ask about the machine, the versions and the settings. The host's name is
/// not in it, since it may be published.
std::vector<Facts> environment_of(const RunSummary& summary);

}  // namespace lowtide
