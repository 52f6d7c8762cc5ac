#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "platform/file.h"

namespace lowtide {

/// Reads a file of any length a line at a time, in bounded memory.
class LineReader {
 public:
  struct Line {
    std::string_view text;  // without its newline; valid until the next call
    bool complete;          // false for a last line that has no newline
  };

  /// A line longer than `longest` bytes comes back cut short, and the rest of it is skipped.
  LineReader(Fd file, std::size_t longest) : file_(std::move(file)), longest_(longest) {}

  /// Nothing at the end of the file. Throws SystemError.
  std::optional<Line> next();

 private:
  bool refill();

  Fd file_;
  std::size_t longest_;
  std::string buffer_;
  std::size_t start_ = 0;
  bool skipping_ = false;
};

}  // namespace lowtide
