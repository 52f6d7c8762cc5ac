#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/formats/archive.h"

namespace lowtide {

using Sink = std::function<void(std::string_view)>;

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
  virtual void write_after(std::span<const Crc> done, const Sink& sink) const = 0;

  /// What replaces the file's first bytes, once every checksum is known.
  virtual std::string_view final_head(std::span<const Crc> /*crcs*/) { return {}; }

 protected:
  std::vector<Entry> entries_;
  Bytes file_size_ = 0;
};

}  // namespace lowtide
