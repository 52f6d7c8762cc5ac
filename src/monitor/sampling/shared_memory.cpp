#include "monitor/sampling/shared_memory.h"

#include <algorithm>
#include <cstdlib>

namespace lowtide {

bool SharedMemory::scan_descriptors() {
  segments_.clear();
  bool permitted = true;
  for (auto& [pid, process] : processes_) {
    const auto scan = process.handle.scan_descriptors(segments_);
    if (scan.count) process.descriptors = scan.count;
    if (scan.was_denied && process.is_alive()) permitted = false;  // a zombie denies access too
  }
  held_ = 0;
  for (const auto& [id, size] : segments_) held_ += size;
  on_machine_at_scan_ = on_machine_;
  return permitted;
}

Bytes SharedMemory::change_since_scan() const {
  return on_machine_ && on_machine_at_scan_ ? *on_machine_ - *on_machine_at_scan_ : 0;
}

bool SharedMemory::is_stale() const {
  return std::abs(change_since_scan()) > 16 * MiB;
}

void SharedMemory::update() {
  const Bytes in_job = held_ + mapped_shared(processes_);
  if (on_machine_ && last_on_machine_) {
    const Bytes rise_in_job = std::max<Bytes>(in_job - last_in_job_, 0);
    created_ =
        std::max<Bytes>(created_ + std::min(*on_machine_ - *last_on_machine_, rise_in_job), 0);
  }
  last_in_job_ = in_job;
  last_on_machine_ = on_machine_;
}

/// Each of the three figures can miss pages, so the largest is the closest.
Bytes SharedMemory::estimate() const {
  if (processes_.empty()) return 0;
  Bytes mapped_by_one = 0;
  for (const auto& [pid, process] : processes_) {
    mapped_by_one = std::max(mapped_by_one, process.memory.rss.shared);
  }
  const Bytes freed = is_stale() ? std::min<Bytes>(change_since_scan(), 0) : 0;
  return std::max(
      {held_ + std::min(unheld_, mapped_shared(processes_)) + freed, mapped_by_one, created_});
}

}  // namespace lowtide
