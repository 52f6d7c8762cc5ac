#pragma once

#include "base/units.h"

namespace lowtide {

/// Resident memory by its backing. Without swap, the kernel can reclaim only `file`.
struct MemorySplit {
  Bytes anonymous = 0;
  Bytes shared = 0;  // tmpfs, memfd and anonymous shared mappings
  Bytes file = 0;

  [[nodiscard]] Bytes total() const { return anonymous + shared + file; }
  bool operator==(const MemorySplit&) const = default;
};

}  // namespace lowtide
