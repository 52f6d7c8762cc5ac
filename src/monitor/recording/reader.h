#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "monitor/recording/records.h"
#include "platform/file.h"

namespace lowtide {

struct RecordingState {
  bool live = false;          // a watcher is still writing the file
  bool is_truncated = false;  // the file ends in the middle of a line
  std::int64_t damaged_lines = 0;
  std::string first_damage;  // "line 12: why"
};

/// Whether a watcher holds the lock, as far as this machine can tell.
bool is_locked(const fs::path& recording);

/// Passes each record to `consume`, the header first. Damaged lines are skipped and counted. Throws
/// Error, saying what the file is instead, unless it is the recording of one run in a known format.
RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume);

/// The latest sample of a recording that is being written. Reads only the end of the file.
std::optional<Sample> read_last_sample(const fs::path& recording);

}  // namespace lowtide
