#pragma once

#include <vector>

#include "base/file.h"
#include "diagnose/cluster.h"
#include "watch/run.h"

/// A run's folder that several watchers share. The first records into the folder itself, and each
/// of the others into `node-<host>` within it.
namespace lowtide::cli {

inline constexpr const char* page_file_name = "report.html";

/// The first watcher's, then the others' by name. Empty unless the first is there.
std::vector<fs::path> recordings_in(const fs::path& folder);

/// Whether a watcher is recording into `folder` now, on this machine or another.
bool is_under_way(const fs::path& folder);

/// A name for this machine's part of a run. Each `attempt`, from 1, gives another.
std::string node_folder_name(int attempt);

/// Notes in its `own` folder that this node has ended so many attempts, and reads the others'
/// notes.
Run::Roll call_the_roll(const fs::path& run, const fs::path& own, int attempts);

/// Reads all nodes of the run in a folder, or one recording. Throws Error.
Overview read_run(const fs::path& run);

}  // namespace lowtide::cli
