#pragma once

#include <cstdint>

#include "base/units.h"

namespace lowtide {

/// The dtypes that the kernels can cast and average. Every other dtype is only copied.
enum class FloatType : std::uint8_t { none, f32, f16, bf16 };

/// All that the kernels need to know of a dtype.
struct ElementType {
  Bytes size = 1;
  FloatType float_type = FloatType::none;

  bool operator==(const ElementType&) const = default;
};

}  // namespace lowtide
