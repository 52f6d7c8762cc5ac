#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/io/loader.h"

namespace lowtide {

/// Fills `target` from an entry, whose elements of type `stored` are taken from byte `start` on.
struct Request {
  std::size_t entry = 0;
  Bytes start = 0;
  Element stored;
  View target;
};

/// Reads entries, whole or in parts, and works out their checksums on the way.
class ArchiveReader {
 public:
  ArchiveReader(Archive archive, Loader& loader);

  [[nodiscard]] const Archive& archive() const { return archive_; }

  void read(std::span<const Request> requests);

  /// Those of `entries` that fail their checksum. Reads whatever of them `read` has not covered.
  /// Throws CorruptError instead if they show that the file is unfinished.
  std::vector<std::size_t> damaged(std::span<const std::size_t> entries);
  std::vector<std::size_t> damaged();

  /// A small entry, whole and checked.
  [[nodiscard]] std::string contents(std::size_t entry) const;

 private:
  /// The checksum of an entry's first bytes.
  struct Covered {
    Bytes size = 0;
    Crc crc = 0;
  };

  void run(std::span<const std::size_t> entries, std::span<const Transfer> transfers);

  Archive archive_;
  Loader& loader_;  // shards share one, and its buffers
  std::vector<Covered> covered_;
};

}  // namespace lowtide
