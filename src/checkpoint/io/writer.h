#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

#include "base/units.h"

namespace lowtide {

/// Where a format writes its bytes, from start to end. The writer lends out its buffer, so that
/// tensors are gathered and cast straight into it.
class Writer {
 public:
  Writer() = default;
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  [[nodiscard]] virtual Bytes position() const = 0;

  /// Where the next bytes go. It is never empty, and its end splits no aligned element.
  [[nodiscard]] virtual std::span<std::byte> free_space() = 0;

  /// Appends the first `size` bytes of `free_space()`.
  virtual void advance(Bytes size) = 0;

  /// Overwrites the start of the output with `first_bytes`, and returns once all of it is durable.
  virtual void finish(std::string_view first_bytes) = 0;

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::span<std::byte> space = free_space();
      const std::size_t size = std::min(bytes.size(), space.size());
      std::memcpy(space.data(), bytes.data(), size);
      bytes.remove_prefix(size);
      advance(static_cast<Bytes>(size));
    }
  }
};

}  // namespace lowtide
