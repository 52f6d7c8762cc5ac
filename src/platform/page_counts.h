#pragma once

#include <cstdint>
#include <set>

#include "base/units.h"
#include "platform/process.h"

namespace lowtide {

/// A process's pages, counted three ways.
struct PageCounts {
  MemorySplit rss;          // every page that it maps
  MemorySplit pss;          // each page divided among the processes that map it
  MemorySplit uss;          // the pages that no other process maps
  Bytes unheld_shared = 0;  // the part of `pss.shared` outside the segments that are held open
};

/// Walks page tables, which takes about 10 ms per GiB.
class PageCounter {
 public:
  /// `viewer` is any process of the job: its view of the file systems decides which files are
  /// shared memory. `held` are the segments that the job holds open.
  PageCounter(const Process& viewer, SharedSegments held);

  /// Throws SystemError.
  [[nodiscard]] PageCounts read(const Process& process) const;

 private:
  std::set<std::uint64_t> shared_memory_devices_;
  SharedSegments held_;
};

}  // namespace lowtide
