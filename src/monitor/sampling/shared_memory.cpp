#include "monitor/sampling/shared_memory.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace lowtide {

bool SharedMemory::scan(const fs::path& root, Members& members, std::optional<Bytes> on_machine) {
  segments_.clear();
  bool permitted = true;
  for (auto& [pid, member] : members) {
    if (const auto count = host::scan_descriptors(root, pid, segments_)) {
      member.descriptors = count;
    } else if (errno == EACCES && member.gauge.read()) {  // a zombie's descriptors are refused too
      permitted = false;
    }
  }
  held_ = 0;
  for (const auto& [id, size] : segments_) held_ += size;
  on_machine_at_scan_ = on_machine;
  return permitted;
}

Bytes SharedMemory::change(std::optional<Bytes> on_machine) const {
  return on_machine && on_machine_at_scan_ ? *on_machine - *on_machine_at_scan_ : 0;
}

bool SharedMemory::is_stale(std::optional<Bytes> on_machine) const {
  return std::abs(change(on_machine)) > 16 * MiB;
}

void SharedMemory::follow(const Members& members, std::optional<Bytes> on_machine) {
  const Bytes in_job = held_ + mapped_shared(members);
  if (on_machine && last_on_machine_) {
    const Bytes rise_in_job = std::max<Bytes>(in_job - last_in_job_, 0);
    created_ =
        std::max<Bytes>(created_ + std::min(*on_machine - *last_on_machine_, rise_in_job), 0);
  }
  last_in_job_ = in_job;
  last_on_machine_ = on_machine;
}

// Each of the three can miss pages, so the largest is nearest.
Bytes SharedMemory::estimate(const Members& members, std::optional<Bytes> on_machine) const {
  if (members.empty()) return 0;
  Bytes mapped_by_one = 0;
  for (const auto& [pid, member] : members) {
    mapped_by_one = std::max(mapped_by_one, member.status.rss.shared);
  }
  const Bytes freed = is_stale(on_machine) ? std::min<Bytes>(change(on_machine), 0) : 0;
  return std::max(
      {held_ + std::min(unheld_, mapped_shared(members)) + freed, mapped_by_one, created_});
}

}  // namespace lowtide
