#pragma once

#include <optional>
#include <string>

#include "monitor/sampling/tree.h"
#include "platform/linux/cgroup.h"

namespace lowtide {

inline std::optional<std::string> cgroup_of(const fs::path& root, Pid pid) {
  const auto name = host::read_cgroup_name(root, pid);
  return name ? std::optional(name->path.string()) : std::nullopt;
}

/// `systemd-run`, `cgexec` and the like move the job after we have started it. If its largest
/// process has left the group called `name`, updates that and returns `open(root, pid)`.
template <typename Open>
auto open_new_cgroup(const fs::path& root, const Members& members, std::optional<std::string>& name,
                     Open open) -> decltype(open(root, Pid{})) {
  const auto* largest = largest_of(members);
  if (largest == nullptr) return std::nullopt;
  auto found = cgroup_of(root, largest->first);
  if (!found || found == name) return std::nullopt;
  auto opened = open(root, largest->first);
  // In v1, a process that is ending seems to be in the root.
  if (!opened || !largest->second.gauge.read()) return std::nullopt;
  name = std::move(found);
  return opened;
}

}  // namespace lowtide
