#pragma once

#include <array>
#include <atomic>
#include <future>
#include <string_view>

#include "checkpoint/io/io_buffer.h"
#include "checkpoint/io/ticker.h"
#include "platform/file.h"

namespace lowtide {

/// Writes a new file from start to end, leaving next to nothing in the page cache. The caller fills
/// one chunk while the ones before it are on their way to the disk. Throws SystemError.
class FileWriter {
 public:
  /// Reserves `size` bytes, so that a full disk shows at once. `name` is for messages.
  FileWriter(int fd, fs::path name, Bytes size, Ticker& ticker);

  [[nodiscard]] Bytes position() const { return position_; }

  /// Where the next bytes go: never empty, and it ends at a multiple of `chunk_size`.
  [[nodiscard]] std::span<std::byte> room() const;

  /// Takes `size` bytes from the start of `room()`.
  void advance(Bytes size);

  void write(std::string_view text);

  /// Overwrites the file's start with `head`, and returns once everything is durable.
  void finish(std::string_view head = {});

 private:
  static constexpr std::size_t lane_count = 4;

  [[nodiscard]] std::size_t lane() const;
  void wait_for(std::future<void>& write);
  void write_at(Bytes offset, std::span<const std::byte> data);
  void evict(Bytes offset, Bytes size) const;
  bool set_direct(bool direct);
  [[noreturn]] void fail() const;

  int fd_;
  fs::path name_;
  Ticker& ticker_;
  Bytes position_ = 0;
  std::atomic<bool> direct_ = false;
  IoBuffer buffer_{lane_count * chunk_size};
  std::array<std::future<void>, lane_count> writes_;  // last, so that they end before the rest goes
};

}  // namespace lowtide
