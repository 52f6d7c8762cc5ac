#include "monitor/recording/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr std::chrono::seconds sync_interval{3};
constexpr std::size_t largest_backlog = std::size_t{512} * 1024;

}  // namespace

Fd RecordingWriter::create(const fs::path& path) {
  Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666));
  if (!file) throw SystemError("cannot create " + path.string(), errno);
  ::flock(file.get(), LOCK_EX);  // where locks are refused, readers go by the file's age
  // Without this, a power cut could lose the file's name and so all that was synced.
  ::fsync(open_for_reading(path.parent_path()).get());
  return file;
}

RecordingWriter::RecordingWriter(Fd file) : file_(std::move(file)), thread_([this] { run(); }) {}

void RecordingWriter::append(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (backlog_.size() < largest_backlog) backlog_ += line;
  appended_ = true;
  wake_.notify_one();
}

void RecordingWriter::hurry() {
  const std::scoped_lock lock(mutex_);
  hurried_ = true;
  wake_.notify_one();
}

void RecordingWriter::close() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    wake_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
  file_ = Fd();
}

int RecordingWriter::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void RecordingWriter::run() {
  using Clock = std::chrono::steady_clock;
  auto next_sync = Clock::now();
  bool unsynced = false;
  std::unique_lock lock(mutex_);
  for (bool last = false; !last;) {
    const auto has_work = [this] { return appended_ || hurried_ || closing_; };
    if (unsynced) {
      wake_.wait_until(lock, next_sync, has_work);
    } else {
      wake_.wait(lock, has_work);
    }
    last = closing_;
    appended_ = false;
    if (std::exchange(hurried_, false)) next_sync = Clock::now();
    const std::string batch = std::exchange(backlog_, {});
    lock.unlock();

    std::string_view unwritten = batch;
    int error = write_all(file_.get(), unwritten) ? 0 : errno;
    unsynced = !last && Clock::now() < next_sync;
    if (!unsynced) {
      if (::fdatasync(file_.get()) != 0 && errno != EINVAL) error = errno;
      next_sync = Clock::now() + sync_interval;
    }

    lock.lock();
    backlog_.insert(0, unwritten);  // a torn line is completed if space comes back
    if (failure_ == 0) failure_ = error;
  }
}

}  // namespace lowtide
