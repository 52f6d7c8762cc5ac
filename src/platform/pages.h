#pragma once

#include <cstddef>
#include <span>

#include "base/units.h"

namespace lowtide {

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

/// Returns the heap's free pages to the system.
void trim_heap();

}  // namespace lowtide
