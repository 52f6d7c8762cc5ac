#include "monitor/trials/safe_limit.h"

#include "base/error.h"
#include "platform/linux/cgroup.h"
#include "platform/linux/machine.h"

namespace lowtide::isolate {

Bytes safe_limit(const fs::path& root, Pid pid) {
  auto room = host::Machine(root).memory().available;
  const auto cgroup = host::Cgroup::of(root, pid);
  if (const auto limit = cgroup ? cgroup->read() : std::nullopt) {
    room = lesser(room, limit->headroom.value_or(limit->limit));
  }
  if (!room) throw Error("cannot read how much memory is available; give --limit");
  // A job goes on growing between passing its limit and ending.
  const Bytes margin = std::max(*room / 8, std::min(512 * MiB, *room / 4));
  return std::max((*room - margin) / MiB * MiB, MiB);
}

}  // namespace lowtide::isolate
