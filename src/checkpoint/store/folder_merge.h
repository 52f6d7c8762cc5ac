#pragma once

#include <vector>

#include "checkpoint/store/save.h"

namespace lowtide {

/// Moves the tree of files in `source` into `target`, which may hold other files, and removes the
/// `stale` files, whose paths are relative to `target`. The parent of `source` is used as scratch
/// space, and the caller removes it.
///
/// No system call renames several files at once. So a twin of the target is built from hard links,
/// with the new contents, and the two folders are exchanged. That is the commit. Then the original
/// folder is updated out of sight and exchanged back, since it may be someone's working directory,
/// and has its own owner.
///
/// Where links or the exchange are refused, the old files are moved out and then the new ones in.
/// A kill in between leaves files missing, but no mix of old and new.
Warnings merge_folder(const fs::path& source, const fs::path& target,
                      const std::vector<fs::path>& stale);

/// Whether a merge was interrupted, and left some of the target's files in `scratch`.
bool has_unfinished_merge(const fs::path& scratch);

}  // namespace lowtide
