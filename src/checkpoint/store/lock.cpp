#include "checkpoint/store/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"

namespace lowtide {

namespace {

thread_local const FolderLock* innermost_lock = nullptr;

}  // namespace

Locking try_lock(const Fd& file, const fs::path& path) {
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return Locking::busy;
    if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return Locking::unsupported;
    throw SystemError("cannot lock", path, errno);
  }
  struct stat locked{};
  struct stat named{};
  if (::fstat(file.get(), &locked) != 0 || ::lstat(path.c_str(), &named) != 0) {
    if (errno == ENOENT || errno == ESTALE) return Locking::busy;
    throw SystemError("cannot lock", path, errno);
  }
  return locked.st_ino == named.st_ino ? Locking::held : Locking::busy;
}

Fd lock_if_abandoned(const fs::path& path, int flags) {
  Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0666));
  return file && try_lock(file, path) == Locking::held ? std::move(file) : Fd();
}

FolderLock::FolderLock(const fs::path& folder, Ticker& ticker) : path_(folder / lock_name) {
  constexpr int flags = O_CREAT | O_CLOEXEC | O_NOFOLLOW;
  for (const FolderLock* held = innermost_lock; held; held = held->outer_) {
    std::error_code is_another;
    if (fs::equivalent(held->path_, path_, is_another)) return;  // waiting would be for ever
  }
  while (true) {
    file_ = Fd(::open(path_.c_str(), O_RDWR | flags, 0666));
    // It may be another user's. Only NFS insists on write access.
    if (!file_ && errno == EACCES) file_ = Fd(::open(path_.c_str(), O_RDONLY | flags, 0666));
    if (!file_) throw SystemError("cannot write in", folder, errno);
    state_ = try_lock(file_, path_);
    if (state_ != Locking::busy) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    ticker.tick();
  }
  outer_ = std::exchange(innermost_lock, this);
}

FolderLock::~FolderLock() {
  if (!file_) return;
  innermost_lock = outer_;
  ::unlink(path_.c_str());  // which also frees it from any child that was forked meanwhile
}

}  // namespace lowtide
