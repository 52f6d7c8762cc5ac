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

/// Reads a recording that may still grow. Passes each record to `consume`, the header first.
/// Damaged lines are skipped and counted. Throws Error, saying what the file is instead, unless it
/// is the recording of one run in a known format.
class RecordingReader {
 public:
  using Consume = std::function<void(const Record&)>;

  explicit RecordingReader(const fs::path& path);

  /// Reads on from where the last call stopped. A last line with no newline is held back.
  void read_new_lines(const Consume& consume);

  /// Takes that line as it is.
  void read_last_line(const Consume& consume);

  /// `live` is from just before the last reading, so if it is false, no record is still to come.
  [[nodiscard]] const RecordingState& state() const { return state_; }
  [[nodiscard]] bool has_header() const { return has_header_; }

 private:
  void read_line(LineReader::Line line, const Consume& consume);

  fs::path path_;
  File file_;
  LineReader lines_;
  std::string unfinished_line_;
  std::int64_t line_number_ = 0;
  bool has_header_ = false;
  RecordingState state_;
};

/// Reads all that is there now.
RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume);

/// The latest sample of a recording that is being written. Reads only the end of the file.
std::optional<Sample> read_last_sample(const fs::path& recording);

}  // namespace lowtide
