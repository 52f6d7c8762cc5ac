#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/archive.h"

namespace lowtide {

/// What a format puts around its entries' bytes. All sizes are known before writing starts.
class Framing {
 public:
  Framing() = default;
  Framing(const Framing&) = delete;
  Framing& operator=(const Framing&) = delete;
  virtual ~Framing() = default;

  [[nodiscard]] Bytes file_size() const { return file_size_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  /// What follows the entries whose checksums are `done`: up to the next one, or to the file's end.
  [[nodiscard]] virtual std::string after(std::span<const Crc> done) const = 0;

  /// What replaces the file's first bytes, once every checksum is known.
  [[nodiscard]] virtual std::string final_head(std::span<const Crc> /*crcs*/) const { return {}; }

 protected:
  std::vector<Entry> entries_;
  Bytes file_size_ = 0;
};

}  // namespace lowtide
