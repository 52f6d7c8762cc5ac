#pragma once

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "platform/file.h"
#include "platform/linux/file_descriptor.h"

namespace lowtide::fuzzing {

/// Each fuzzer defines this. It may throw Error, and nothing else.
void test_input(std::string_view input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// A file in memory that holds `contents` until the next call. Its path never changes.
inline fs::path file_with(std::string_view contents) {
  static const File file(::memfd_create("input", 0));
  require(::ftruncate(fd_of(file), 0) == 0 && ::lseek(fd_of(file), 0, SEEK_SET) == 0 &&
          write_all(fd_of(file), contents));
  return fmt::format("/proc/self/fd/{}", fd_of(file));
}

}  // namespace lowtide::fuzzing
