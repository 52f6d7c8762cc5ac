#include "monitor/sampling/process_exit.h"

#include <algorithm>

namespace lowtide {

ProcessExit ProcessExit::of(const fs::path& root, Pid pid, const Member& member,
                            const Progress& progress) {
  // The kernel may empty its victim a moment before it ends.
  const Bytes size = std::max(member.status.rss.anonymous + member.status.rss.shared,
                              member.top.anonymous + member.top.shared);
  ProcessExit departure{.process = {.pid = pid,
                                    .name = member.identity.name,
                                    .role = member.role,
                                    .rank = member.rank,
                                    .bytes = size}};
  if (const auto probe = progress.processes().find(pid);
      probe != progress.processes().end() && !member.rank) {
    departure.process.rank = probe->second.rank;
  }
  if (const auto remains = host::read_identity(root, pid); remains && remains->fatal_signal) {
    departure.process.name = remains->name;
    departure.signal = remains->fatal_signal;
  }
  return departure;
}

}  // namespace lowtide
