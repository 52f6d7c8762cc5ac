#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "platform/file.h"

namespace lowtide {

/// Reads a file of any length one line at a time, in bounded memory.
class LineReader {
 public:
  struct Line {
    std::string_view text;  // without its newline; valid until the next call
    bool complete;          // false for a last line that has no newline
  };

  /// A line longer than `max_length` bytes may be returned truncated, and its rest skipped.
  LineReader(File file, std::size_t max_length) : file_(std::move(file)), max_length_(max_length) {}

  /// Returns nothing at the end of the file. Throws SystemError.
  std::optional<Line> next();

 private:
  bool refill();

  File file_;
  std::size_t max_length_;
  std::string buffer_;
  std::size_t start_ = 0;  // of the next line in the buffer
  bool skipping_ = false;  // inside the rest of a truncated line
};

}  // namespace lowtide
