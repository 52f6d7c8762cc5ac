#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/units.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace lowtide {

struct GroupLimit {
  Bytes limit = 0;                  // the lowest among the group and its ancestors
  std::optional<Bytes> headroom;    // the least at any level, where siblings count too
  std::optional<Bytes> page_cache;  // of the level that sets `limit`
};

/// Processes whose memory the system counts and limits together: a cgroup on Linux. Read-only.
class MemoryGroup {
 public:
  /// Empty if the process has no group that is visible from here.
  static std::optional<MemoryGroup> of(const Process& process);

  /// Works even for a group that is not visible.
  static std::optional<std::string> name_of(const Process& process);

  /// Empty if no level is limited.
  [[nodiscard]] std::optional<GroupLimit> read_limit() const;

  /// Of the group's own tasks, unlike the machine's figure.
  [[nodiscard]] std::optional<MemoryPressure> pressure() const;

 private:
  struct Native;
  std::shared_ptr<const Native> native_;
};

}  // namespace lowtide
