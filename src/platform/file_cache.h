#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "platform/file.h"

/// I/O on large files that does not fill the page cache, which counts against a job's memory limit.
namespace lowtide {

/// Direct I/O needs addresses, offsets and lengths that are multiples of this.
inline constexpr Bytes io_alignment = 4 * KiB;

/// The size of one read or write request.
inline constexpr Bytes chunk_size = 2 * MiB;

/// `span::subspan` for signed sizes.
template <typename Byte>
std::span<Byte> subspan(std::span<Byte> bytes, Bytes offset, Bytes size) {
  return bytes.subspan(static_cast<std::size_t>(offset), static_cast<std::size_t>(size));
}

/// Page-aligned memory for direct I/O, which takes no RAM until it is used. Throws SystemError.
class IoBuffer {
 public:
  explicit IoBuffer(Bytes size);
  IoBuffer(const IoBuffer&) = delete;
  IoBuffer& operator=(const IoBuffer&) = delete;
  ~IoBuffer();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// An object store streams a file only if each write starts where the last one ended.
enum class WriteOrder : std::uint8_t { any, sequential };

/// Fills a new file, by direct I/O where the file system allows it. Throws SystemError.
class UncachedOutput {
 public:
  /// Reserves `size` bytes, so that a full disk shows at once. `name` is for messages. With
  /// `sequential`, nothing is reserved, and nothing is synced before `finish`.
  UncachedOutput(const File& file, fs::path name, Bytes size, WriteOrder order = WriteOrder::any);

  /// `offset` and `data` are aligned. Several threads may call this at once, but a call may wait
  /// until all the bytes before `offset` have been written.
  void write_aligned(Bytes offset, std::span<const std::byte> data);

  /// Only after the last `write_aligned` has returned.
  void write_unaligned(Bytes offset, std::span<const std::byte> data);

  /// Makes the file durable, and drops it from the cache.
  void finish();

 private:
  const File& file_;
  fs::path name_;
  WriteOrder order_;
  struct Native;
  std::shared_ptr<Native> native_;
};

using InPlaceRead = std::function<void(std::span<const std::byte>)>;

/// The part of the page cache that holds one open file. Thread-safe, and never throws.
class FileCache {
 public:
  /// Turns off read-ahead, so that only what is read enters the cache.
  FileCache(const File& file, Bytes file_size);

  [[nodiscard]] bool contains(Bytes offset, Bytes size) const;

  /// Whether `contains` has to probe with a read, which may itself bring pages into the cache.
  [[nodiscard]] bool probes_by_reading() const { return probes_by_reading_; }

  /// Hands `read` a range that the cache contains, which spares a copy. Returns false if it cannot,
  /// or if the file failed meanwhile, in which case `read` has seen wrong bytes.
  [[nodiscard]] bool read_in_place(Bytes offset, Bytes size, const InPlaceRead& read) const;

  void evict(Bytes offset, Bytes size) const;

  /// A second handle, whose reads bypass the cache. It is closed if direct I/O is refused.
  [[nodiscard]] File open_direct() const;

 private:
  const File& file_;
  bool probes_by_reading_ = false;
};

}  // namespace lowtide
