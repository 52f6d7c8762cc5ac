#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/tensor/element.h"
#include "checkpoint/tensor/isa.h"

namespace lowtide {

/// Copies `count` adjacent elements. If `from` and `to` differ, both must be real.
void cast(const std::byte* source, Element from, std::byte* target, Element to, std::int64_t count,
          Isa isa = best_isa());

}  // namespace lowtide
