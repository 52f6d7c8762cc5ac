#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#include "platform/file.h"

namespace lowtide {

/// Appends lines to a recording and syncs them on a separate thread, so that a disk busy with a
/// checkpoint cannot stall sampling. While writes fail, lines wait in a bounded backlog.
class RecordingWriter {
 public:
  /// Creates the file and locks it, which tells readers that the run is live. Throws SystemError;
  /// its code is std::errc::file_exists if the name is taken.
  static File create(const fs::path& path);

  explicit RecordingWriter(File file);
  RecordingWriter(const RecordingWriter&) = delete;
  RecordingWriter& operator=(const RecordingWriter&) = delete;
  ~RecordingWriter() { close(); }

  void append(std::string_view line);

  /// Starts a sync without waiting for the next interval, for when the machine may soon freeze.
  void sync_now();

  /// Returns once a reader can see every line so far, or after `timeout`.
  void await_written(std::chrono::milliseconds timeout);

  /// Writes and syncs the backlog.
  void close();

  /// The first error in writing or syncing, if any.
  [[nodiscard]] std::error_code error() const;

 private:
  void run();

  File file_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable written_;
  std::string backlog_;
  bool is_writing_ = false;
  bool appended_ = false;
  bool sync_requested_ = false;
  bool closing_ = false;
  std::error_code error_;
  std::thread thread_;
};

}  // namespace lowtide
