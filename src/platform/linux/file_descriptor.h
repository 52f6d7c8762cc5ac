#pragma once

#include <cerrno>
#include <string_view>
#include <system_error>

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

struct Pipe {
  Pipe();  // throws SystemError

  File read_end;
  File write_end;
};

/// Removes what it wrote from `data`. False, with errno set, if some data is left.
bool write_all(int fd, std::string_view& data);

}  // namespace lowtide
