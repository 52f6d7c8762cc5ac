#pragma once

#include <span>
#include <vector>

#include "checkpoint/io/input_file.h"
#include "checkpoint/io/io_buffer.h"
#include "checkpoint/io/ticker.h"
#include "checkpoint/tensor/crc32.h"
#include "checkpoint/tensor/view.h"

namespace lowtide {

/// A stretch of a file that holds elements of type `stored`, and where they go.
struct Transfer {
  Bytes offset = 0;
  Bytes size = 0;
  Element stored;
  const View* target = nullptr;  // null if only the checksum is wanted
};

/// Moves stretches of files into memory. Several threads each read a chunk, checksum it and scatter
/// it, so that the disk always has requests waiting.
class Loader {
 public:
  explicit Loader(Ticker& ticker) : ticker_(ticker) {}

  /// Returns each transfer's checksum. No thread outlives the call, even if it throws.
  std::vector<Crc> run(const InputFile& file, std::span<const Transfer> transfers);

 private:
  static constexpr Bytes lane_count = 8;
  static constexpr Bytes lane_size = chunk_size + io_alignment;  // an element may straddle the end

  Ticker& ticker_;
  IoBuffer buffer_{lane_count * lane_size};
};

}  // namespace lowtide
