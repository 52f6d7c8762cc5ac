#pragma once

#include <optional>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "platform/file.h"
#include "platform/linux/machine.h"

namespace lowtide::host {

struct CgroupLimit {
  Bytes limit = 0;                  // the lowest among the group and its ancestors
  std::optional<Bytes> headroom;    // the least at any level, where siblings count too
  std::optional<Bytes> page_cache;  // of the level that sets `limit`
};

struct CgroupName {
  fs::path path;  // as /proc/PID/cgroup gives it
  bool unified = true;
};

/// Of the group that accounts for a process's memory, whether or not it is mounted here.
std::optional<CgroupName> read_cgroup_name(const fs::path& root, Pid pid);

/// A process's memory cgroup, v1 or v2. It is only ever read.
class Cgroup {
 public:
  /// Nothing if the process has no memory cgroup that is mounted here.
  static std::optional<Cgroup> of(const fs::path& root, Pid pid);

  /// Nothing if no level is limited.
  [[nodiscard]] std::optional<CgroupLimit> read() const;

  /// Of the group's own tasks, so not of the neighbours'. Only v2 has it.
  [[nodiscard]] std::optional<Pressure> pressure() const;

  [[nodiscard]] bool is_unified() const { return unified_; }
  [[nodiscard]] const std::vector<fs::path>& levels() const { return levels_; }

 private:
  Cgroup(bool unified, const fs::path& mount, const fs::path& relative);

  bool unified_;
  std::vector<fs::path> levels_;  // from the mount down to the group itself
};

}  // namespace lowtide::host
