#pragma once

#include <optional>
#include <string>

#include "monitor/sampling/progress.h"
#include "monitor/sampling/tree.h"

namespace lowtide {

/// The end of one of the job's processes.
struct ProcessExit {
  /// Who it was, and the signal if its remains still show one.
  static ProcessExit of(const fs::path& root, Pid pid, const Member& member,
                        const Progress& progress);

  Seconds time = 0;
  Victim process;
  Place place;
  std::optional<int>
      signal;  // 0 if none ended it; nothing if its parent reaped it before we looked
  std::optional<std::string> cgroup;
};

}  // namespace lowtide
