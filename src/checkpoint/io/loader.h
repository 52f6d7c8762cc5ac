#pragma once

#include <span>
#include <vector>

#include "checkpoint/io/progress_meter.h"
#include "checkpoint/io/reader.h"
#include "checkpoint/tensor/crc32.h"
#include "checkpoint/tensor/view.h"
#include "platform/file_cache.h"

namespace lowtide {

/// A range of a file that holds elements of type `stored`, and where they go.
struct Transfer {
  Bytes offset = 0;
  Bytes size = 0;
  ElementType stored;
  const View* target = nullptr;  // null if only the checksum is wanted
};

/// Reads ranges of files into tensors. Several threads each read a chunk, checksum it and scatter
/// it, so that the disk always has requests waiting.
class Loader {
 public:
  explicit Loader(ProgressMeter& progress) : progress_(progress) {}

  /// Returns each transfer's checksum. No thread outlives the call, even if it throws.
  std::vector<Crc> run(const Reader& file, std::span<const Transfer> transfers);

 private:
  static constexpr Bytes max_threads = 8;
  /// More than a chunk, since an element may straddle the end of one.
  static constexpr Bytes thread_buffer_size = chunk_size + io_alignment;

  ProgressMeter& progress_;
  IoBuffer buffer_{max_threads * thread_buffer_size};
};

}  // namespace lowtide
