#pragma once

#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "platform/file.h"

/// The watchers of several nodes can share a run's folder. The first records into the folder
/// itself, and each of the others into `node-<host>` within it.
namespace lowtide {

/// The first node's recording, then the others' by name. Empty unless the first is there.
std::vector<fs::path> recordings_in(const fs::path& folder);

/// Whether a watcher is recording into `folder` now, on this machine or another.
bool is_run_in_progress(const fs::path& folder);

/// Whether another machine may still be writing a recording that has no ending. The lock does not
/// tell, since on some shared file systems each machine sees only its own locks.
bool may_be_written_elsewhere(const Header& header, const fs::path& recording);

/// A name for this machine's folder within a run's. Each `number`, from 1, gives another.
std::string node_folder_name(int number);

}  // namespace lowtide
