#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lowtide {

namespace fs = std::filesystem;

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }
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

/// Nothing, with errno set, if the file cannot be read.
std::optional<std::string> read_file(const fs::path& path);

/// Reads a kernel file of one short record afresh, in a single system call.
std::optional<std::string> reread(const Fd& file);

/// Writes what it can and takes that off `data`. False, with errno set, if some is left.
bool write_all(int fd, std::string_view& data);

/// The entries of a /proc folder that are numbers, ascending. Nothing if it cannot be listed.
std::optional<std::vector<int>> numbered_entries(const fs::path& folder);

}  // namespace lowtide
