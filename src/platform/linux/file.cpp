#include "platform/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>

#include "platform/folder.h"
#include "platform/linux/file_descriptor.h"

namespace lowtide {
namespace {

unsigned open_flags(OpenMode mode) {
  switch (mode) {
    case OpenMode::read:
      return O_RDONLY | O_NONBLOCK | O_NOCTTY;
    case OpenMode::read_direct:
      return O_RDONLY | O_DIRECT;
    case OpenMode::create:
    case OpenMode::create_nameless:
      return O_RDWR | O_CREAT | O_EXCL;
    case OpenMode::create_log:
      return O_WRONLY | O_CREAT | O_EXCL | O_APPEND;
    case OpenMode::append:
      return O_WRONLY | O_CREAT | O_APPEND;
    case OpenMode::overwrite:
      return O_WRONLY | O_CREAT | O_TRUNC;
    case OpenMode::update:
      return O_RDWR | O_NOFOLLOW;
    case OpenMode::update_or_create:
      return O_RDWR | O_CREAT | O_NOFOLLOW;
    case OpenMode::read_or_create:
      return O_RDONLY | O_CREAT | O_NOFOLLOW;
  }
  return O_RDONLY;
}

fs::file_type file_type_of(mode_t mode) {
  if (S_ISREG(mode)) return fs::file_type::regular;
  if (S_ISDIR(mode)) return fs::file_type::directory;
  return S_ISLNK(mode) ? fs::file_type::symlink : fs::file_type::unknown;
}

std::chrono::system_clock::time_point time_point_of(timespec time) {
  using std::chrono::system_clock;
  return system_clock::from_time_t(time.tv_sec) +
         duration_cast<system_clock::duration>(std::chrono::nanoseconds(time.tv_nsec));
}

FileStatus portable_status(const struct stat& status) {
  return {.type = file_type_of(status.st_mode),
          .permissions = static_cast<fs::perms>(status.st_mode) & fs::perms::mask,
          .size = status.st_size,
          .id = status.st_ino,
          .modified = time_point_of(status.st_mtim),
          .changed = time_point_of(status.st_ctim),
          .device = status.st_dev};
}

/// Whether the file is on SMB. That cannot be found by trying a lock: a reader's brief lock would
/// make the writer's next write fail.
bool locks_block_io(const File& file) {
  constexpr unsigned cifs = 0xff53'4d42;
  constexpr unsigned smb2 = 0xfe53'4d42;
  struct statfs mount{};
  return ::fstatfs(fd_of(file), &mount) == 0 &&
         (std::cmp_equal(mount.f_type, cifs) || std::cmp_equal(mount.f_type, smb2));
}

std::size_t bytes_read(ssize_t result, std::error_code& error) {
  error = error_from(result);
  return error ? 0 : static_cast<std::size_t>(result);
}

}  // namespace

bool is_disk_full(std::error_code error) {
  return error.value() == ENOSPC || error.value() == EDQUOT;
}

FileStatus status_of(const fs::path& path, Symlinks symlinks, std::error_code& error) {
  struct stat status{};
  error = error_from((symlinks == Symlinks::follow ? ::stat : ::lstat)(path.c_str(), &status));
  return portable_status(status);
}

File::File(Handle handle) : handle_(handle), open_error_(error_from(handle)) {}

File::File(const fs::path& path, OpenMode mode, fs::perms permissions)
    : File(::open(path.c_str(), static_cast<int>(open_flags(mode) | unsigned{O_CLOEXEC}),
                  static_cast<mode_t>(permissions))) {
  if (*this && mode == OpenMode::create_nameless && ::unlink(path.c_str()) != 0)
    *this = File(closed);
}

File::~File() {
  if (handle_ == closed) return;
  const int saved_errno = errno;  // callers read errno after locals have gone out of scope
  ::close(fd_of(*this));
  errno = saved_errno;
}

File File::duplicate() const {
  return File(::fcntl(fd_of(*this), F_DUPFD_CLOEXEC, 0));
}

FileStatus File::status(std::error_code& error) const {
  struct stat status{};
  error = error_from(::fstat(fd_of(*this), &status));
  return portable_status(status);
}

std::size_t File::read(std::span<char> into, std::error_code& error) const {
  return bytes_read(TEMP_FAILURE_RETRY(::read(fd_of(*this), into.data(), into.size())), error);
}

std::size_t File::read_at(Bytes offset, std::span<char> into, std::error_code& error) const {
  return bytes_read(TEMP_FAILURE_RETRY(::pread(fd_of(*this), into.data(), into.size(), offset)),
                    error);
}

std::error_code File::write_and_consume(std::string_view& data) const {
  return write_all(fd_of(*this), data) ? std::error_code() : last_error();
}

std::error_code File::sync() const {
  return error_from(TEMP_FAILURE_RETRY(::fsync(fd_of(*this))));
}

std::error_code File::sync_contents() const {
  return ::fdatasync(fd_of(*this)) == 0 || errno == EINVAL ? std::error_code() : last_error();
}

std::error_code File::close() {
  return error_from(::close(static_cast<int>(std::exchange(handle_, closed))));
}

std::error_code File::set_permissions(fs::perms permissions) const {
  return error_from(::fchmod(fd_of(*this), static_cast<mode_t>(permissions)));
}

std::error_code File::lock() const {
  if (locks_block_io(*this)) return std::make_error_code(std::errc::not_supported);
  return error_from(::flock(fd_of(*this), LOCK_EX));
}

std::error_code File::try_lock() const {
  if (::flock(fd_of(*this), LOCK_EX | LOCK_NB) == 0) return {};
  if (errno == EACCES) return std::make_error_code(std::errc::operation_would_block);  // on SMB
  const bool has_no_locks = errno == ENOLCK || is_unsupported(last_error());
  return has_no_locks ? std::make_error_code(std::errc::not_supported) : last_error();
}

bool File::is_at(const fs::path& path, std::error_code& error) const {
  const std::uint64_t id = status(error).id;
  const bool is_same = !error && status_of(path, Symlinks::no_follow, error).id == id && !error;
  if (error.value() == ENOENT || error.value() == ESTALE) error.clear();
  return is_same;
}

LockState File::lock_state() const {
  if (locks_block_io(*this)) return LockState::unknown;
  if (::flock(fd_of(*this), LOCK_SH | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? LockState::held : LockState::unknown;
  }
  ::flock(fd_of(*this), LOCK_UN);
  return LockState::free;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("cannot make a pipe", last_error());
  read_end = File(ends[0]);
  write_end = File(ends[1]);
}

bool write_all(int fd, std::string_view& data) {
  while (!data.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::write(fd, data.data(), data.size()));
    if (count < 0) return false;
    data.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

}  // namespace lowtide
