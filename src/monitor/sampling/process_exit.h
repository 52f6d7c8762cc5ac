#pragma once

#include <optional>
#include <string>

#include "monitor/recording/records.h"

namespace lowtide {

/// The end of one of the job's processes.
struct ProcessExit {
  Seconds time = 0;
  Victim process;
  Place place;
  std::optional<int> signal;  // 0 for a normal exit; empty if it was reaped before we looked
  std::optional<std::string> cgroup;
};

}  // namespace lowtide
