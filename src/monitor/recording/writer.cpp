#include "monitor/recording/writer.h"

#include <chrono>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "platform/file_system.h"

namespace lowtide {
namespace {

constexpr std::chrono::seconds sync_interval{3};
constexpr std::size_t max_backlog = std::size_t{512} * 1024;

}  // namespace

File RecordingWriter::create(const fs::path& path) {
  File file = open_or_throw(path, OpenMode::create_log, "cannot create");
  std::ignore = file.lock();  // without locks, readers use the modification time
  // The writing thread needs the result of this trial of the file system.
  file_system_of(folder_of(path));
  try {
    sync_folder(folder_of(path));  // or a power cut could lose the file with all its synced lines
  } catch (const SystemError&) {   // NOLINT(bugprone-empty-catch): recording still works
  }
  return file;
}

RecordingWriter::RecordingWriter(File file) : file_(std::move(file)), thread_([this] { run(); }) {}

void RecordingWriter::append(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (backlog_.size() < max_backlog) backlog_ += line;
  appended_ = true;
  wake_.notify_one();
}

void RecordingWriter::sync_now() {
  const std::scoped_lock lock(mutex_);
  sync_requested_ = true;
  wake_.notify_one();
}

void RecordingWriter::await_written(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  written_.wait_for(lock, timeout, [this] { return !appended_ && !is_writing_; });
}

void RecordingWriter::close() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    wake_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
  file_ = File();
}

std::error_code RecordingWriter::error() const {
  const std::scoped_lock lock(mutex_);
  return error_;
}

void RecordingWriter::run() {
  using Clock = std::chrono::steady_clock;
  auto next_sync = Clock::now();
  bool unsynced = false;
  // A sync would end an upload to S3. That ends when the file is closed, also by a kill.
  const bool may_sync_early = known_file_system_of(file_).can_overwrite;
  std::unique_lock lock(mutex_);
  for (bool last = false; !last;) {
    const auto has_work = [this] { return appended_ || sync_requested_ || closing_; };
    if (unsynced) {
      wake_.wait_until(lock, next_sync, has_work);
    } else {
      wake_.wait(lock, has_work);
    }
    last = closing_;
    appended_ = false;
    is_writing_ = true;
    if (std::exchange(sync_requested_, false)) next_sync = Clock::now();
    const std::string batch = std::exchange(backlog_, {});
    lock.unlock();

    std::string_view unwritten = batch;
    std::error_code batch_error = file_.write_and_consume(unwritten);
    unsynced = !last && Clock::now() < next_sync;
    if (!unsynced && (may_sync_early || last)) {
      if (const auto sync_error = file_.sync_contents()) batch_error = sync_error;
      next_sync = Clock::now() + sync_interval;
    }

    lock.lock();
    backlog_.insert(0, unwritten);  // so a partial line is completed if space is freed
    if (!error_) error_ = batch_error;
    is_writing_ = false;
    written_.notify_all();
  }
}

}  // namespace lowtide
