#pragma once

#include <set>

#include "base/memory_split.h"
#include "base/pid.h"
#include "platform/file.h"
#include "platform/linux/descriptors.h"

namespace lowtide::host {

/// A process's pages, counted three ways.
struct Footprint {
  MemorySplit rss;          // every page it maps
  MemorySplit pss;          // each page divided among the processes that map it
  MemorySplit uss;          // the pages that no other process maps
  Bytes unheld_shared = 0;  // the part of `pss.shared` that is not in the given segments
};

/// The devices whose files are shared memory, as this process sees them.
std::set<dev_t> shared_memory_devices(const fs::path& root, Pid pid);

/// Walks the page tables, which takes about 10 ms per GiB. Throws SystemError.
///
/// This reads `smaps`, not `smaps_rollup`: the walk is the cost either way, and only `smaps` splits
/// USS by kind, says which segment a page belongs to, and exists in sandboxes and on old kernels.
Footprint read_footprint(const fs::path& root, Pid pid, const std::set<dev_t>& shared_devices,
                         const Segments& held);

}  // namespace lowtide::host
