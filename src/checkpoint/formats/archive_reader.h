#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/io/loader.h"

namespace lowtide {

/// Asks to fill `target` with the elements of type `stored` that begin at byte `start` of an entry.
struct ReadRequest {
  std::size_t entry = 0;
  Bytes start = 0;
  ElementType stored;
  View target;
};

/// Reads entries, whole or in parts, and computes their checksums on the way.
class ArchiveReader {
 public:
  ArchiveReader(Archive archive, Loader& loader);

  [[nodiscard]] const Archive& archive() const { return archive_; }

  void read(std::span<const ReadRequest> requests);

  /// Returns the `entries` that fail their checksum, after reading the parts that `read` has not.
  /// Throws CorruptError instead if the damage looks like an unfinished download.
  std::vector<std::size_t> damaged(std::span<const std::size_t> entries);
  std::vector<std::size_t> damaged();

  /// Reads a small entry, and checks its checksum.
  [[nodiscard]] std::string contents(std::size_t entry) const;

 private:
  /// The checksum of an entry's first `size` bytes.
  struct PrefixCrc {
    Bytes size = 0;
    Crc crc = 0;
  };

  void run(std::span<const std::size_t> entries, std::span<const Transfer> transfers);

  Archive archive_;
  Loader& loader_;  // shared by all shards, so that there is one set of buffers
  std::vector<PrefixCrc> prefixes_;
};

}  // namespace lowtide
