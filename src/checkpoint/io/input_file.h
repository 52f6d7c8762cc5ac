#pragma once

#include <span>
#include <string>

#include "base/units.h"
#include "platform/file.h"

namespace lowtide {

/// A regular file, read so that the page cache stays as it was. Safe to share between threads.
/// Throws SystemError, or CorruptError if the file ends too soon.
class InputFile {
 public:
  explicit InputFile(const fs::path& path);
  InputFile(Fd file, fs::path name);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] Bytes size() const { return size_; }

  /// For headers and other small things.
  [[nodiscard]] std::string text(Bytes offset, Bytes size) const;

  [[nodiscard]] bool is_cached(Bytes offset, Bytes size) const;
  void read_cached(Bytes offset, std::span<std::byte> into) const;

  /// A second descriptor for `read_uncached`; empty where direct I/O is refused.
  [[nodiscard]] Fd open_direct() const;

  /// Reads `size` bytes. `offset` and `into` are aligned, and `into` has room for a whole last
  /// block.
  void read_uncached(const Fd& direct, Bytes offset, Bytes size, std::span<std::byte> into) const;

 private:
  [[nodiscard]] bool is_resident(Bytes offset, Bytes size) const;
  void evict(Bytes offset, Bytes size) const;

  fs::path path_;
  Fd fd_;
  Bytes size_ = 0;
  bool residence_is_hidden_ = false;
};

}  // namespace lowtide
