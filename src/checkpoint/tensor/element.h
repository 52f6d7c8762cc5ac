#pragma once

#include <cstdint>

#include "base/units.h"

namespace lowtide {

/// The formats that the kernels compute with. Every other dtype is only moved.
enum class Real : std::uint8_t { none, f32, f16, bf16 };

/// All that the kernels need to know of a dtype.
struct Element {
  Bytes size = 1;
  Real real = Real::none;

  bool operator==(const Element&) const = default;
};

}  // namespace lowtide
