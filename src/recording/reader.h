#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/file.h"
#include "recording/records.h"

namespace lowtide {

inline constexpr std::size_t longest_record = std::size_t{1024} * 1024;

struct RecordingState {
  bool live = false;  // a watcher is still writing it
  std::int64_t damaged_lines = 0;
  std::string first_damage;  // "line 12: why"
};

/// Whether a watcher holds it, as far as this machine can tell.
bool is_locked(const fs::path& recording);

/// Passes on each record, the header first. Damaged lines are skipped and counted; a torn last
/// line is normal. Throws Error if the file is no recording, or is of a later format.
RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume);

}  // namespace lowtide
