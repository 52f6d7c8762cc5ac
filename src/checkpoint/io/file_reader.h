#pragma once

#include "checkpoint/io/reader.h"
#include "platform/file_cache.h"

namespace lowtide {

/// Reads a regular file, and leaves the page cache as it was.
class FileReader final : public Reader {
 public:
  explicit FileReader(const fs::path& path);
  /// `name` is for messages.
  FileReader(File file, fs::path name);

  [[nodiscard]] const fs::path& path() const override { return path_; }
  [[nodiscard]] Bytes size() const override { return size_; }
  [[nodiscard]] std::string read(Bytes offset, Bytes size) const override;
  [[nodiscard]] bool is_cached(Bytes offset, Bytes size) const override {
    return cache_.contains(offset, size);
  }
  void read_cached(Bytes offset, std::span<std::byte> into) const override;
  [[nodiscard]] UncachedRead open_uncached() const override;

 private:
  fs::path path_;
  File file_;
  Bytes size_;
  FileCache cache_{file_, size_};
};

}  // namespace lowtide
