#pragma once

#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "platform/file.h"

/// A run's folder that several watchers share. The first records into the folder itself, and each
/// of the others into `node-<host>` within it.
namespace lowtide {

/// The first watcher's, then the others' by name. Empty unless the first is there.
std::vector<fs::path> recordings_in(const fs::path& folder);

/// Whether a watcher is recording into `folder` now, on this machine or another.
bool is_under_way(const fs::path& folder);

/// For a recording with no ending. Some shared file systems keep each machine's locks to itself.
bool may_be_written_elsewhere(const Header& header, const fs::path& recording);

/// A name for this machine's part of a run. Each `attempt`, from 1, gives another.
std::string node_folder_name(int attempt);

}  // namespace lowtide
