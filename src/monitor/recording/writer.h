#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "platform/file.h"

namespace lowtide {

/// Appends lines to a recording and syncs them, on a thread of its own: a disk that is busy with a
/// checkpoint must not stall sampling. While the disk refuses, lines wait in a bounded backlog.
class RecordingWriter {
 public:
  /// Creates the file and locks it, which tells readers that the run is live. Throws SystemError;
  /// its code is EEXIST if the file is already there.
  static Fd create(const fs::path& path);

  explicit RecordingWriter(Fd file);
  RecordingWriter(const RecordingWriter&) = delete;
  RecordingWriter& operator=(const RecordingWriter&) = delete;
  ~RecordingWriter() { close(); }

  void append(std::string_view line);

  /// Has all that was appended synced now, since the machine may be about to freeze.
  void hurry();

  /// Writes and syncs what is left.
  void close();

  /// The errno of the first failure, or 0.
  [[nodiscard]] int failure() const;

 private:
  void run();

  Fd file_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::string backlog_;
  bool appended_ = false;
  bool hurried_ = false;
  bool closing_ = false;
  int failure_ = 0;
  std::thread thread_;
};

}  // namespace lowtide
