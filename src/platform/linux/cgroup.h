#pragma once

#include <optional>
#include <vector>

#include "base/units.h"
#include "platform/file.h"
#include "platform/process.h"

namespace lowtide {

/// Where the files of a process's memory cgroup are.
struct Cgroup {
  /// Empty if the process has no memory cgroup that is mounted here.
  static std::optional<Cgroup> of(const Process& process);

  /// The limit that one of `levels` sets itself.
  [[nodiscard]] std::optional<Bytes> limit_at(const fs::path& level) const;

  fs::path name;  // as /proc/PID/cgroup gives it
  bool is_v2 = true;
  std::vector<fs::path> levels;  // folders, from the mount down to the cgroup itself
};

}  // namespace lowtide
