#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "monitor/recording/records.h"
#include "platform/file.h"

namespace lowtide {

struct RecordingState {
  bool live = false;    // a watcher is still writing it
  bool is_cut = false;  // it ends in the middle of a line
  std::int64_t damaged_lines = 0;
  std::string first_damage;  // "line 12: why"
};

/// Whether a watcher holds it, as far as this machine can tell.
bool is_locked(const fs::path& recording);

/// Passes on each record, the header first. Damaged lines are skipped and counted. Throws Error,
/// naming what it is instead, if the file is not the recording of one run in a known format.
RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume);

}  // namespace lowtide
