#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "platform/file.h"

/// Raw descriptors, for the Linux code that works with pipes, sockets and kernel files.
namespace lowtide {

/// The current errno.
inline std::error_code last_error() {
  return {errno, std::generic_category()};
}

/// The error of a system call that has just returned `result`, if it failed.
inline std::error_code error_from(long result) {
  return result < 0 ? last_error() : std::error_code();
}

inline int fd_of(const File& file) {
  return static_cast<int>(file.handle());
}

/// Owns a file descriptor. Closing it leaves errno unchanged.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Pipe {
  Pipe();  // throws SystemError

  Fd read_end;
  Fd write_end;
};

/// An empty Fd, with errno set, if the file cannot be opened. It never waits for a FIFO.
Fd open_for_reading(const fs::path& path);

/// Reads a short kernel file again from its start, in a single system call.
std::optional<std::string> reread(const Fd& file);

/// Removes what it wrote from `data`. False, with errno set, if some data is left.
bool write_all(int fd, std::string_view& data);

/// The entries of a /proc folder that are numbers, ascending. Nothing if it cannot be listed.
std::optional<std::vector<int>> numbered_entries(const fs::path& folder);

}  // namespace lowtide
