#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/tensor/element_type.h"
#include "checkpoint/tensor/isa.h"

namespace lowtide {

/// Copies `count` contiguous elements. If `from` and `to` differ, both must have a FloatType.
void cast(const std::byte* source, ElementType from, std::byte* target, ElementType to,
          std::int64_t count, Isa isa = best_isa());

}  // namespace lowtide
