#pragma once

#include <vector>

#include "checkpoint/tensor/view.h"

namespace lowtide {

template <typename Value>
std::vector<std::byte> cast_with(Isa isa, const std::vector<Value>& values, ElementType from,
                                 ElementType to) {
  std::vector<std::byte> result(values.size() * static_cast<std::size_t>(to.size));
  cast(reinterpret_cast<const std::byte*>(values.data()), from, result.data(), to,
       std::ssize(values), isa);
  return result;
}

}  // namespace lowtide
