#pragma once

#include <optional>
#include <string>

#include "recording/records.h"

namespace lowtide {

/// The end of one of the job's processes.
struct Departure {
  Seconds time = 0;
  Victim process;
  Place place;
  std::optional<int>
      signal;  // 0 if none ended it; nothing if its parent reaped it before we looked
  std::optional<std::string> cgroup;
};

}  // namespace lowtide
