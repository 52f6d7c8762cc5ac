#include "checkpoint/tensor/view.h"

#include <doctest/doctest.h>

#include <array>
#include <numeric>

namespace lowtide {

TEST_CASE("a view gathers and scatters from any element on") {
  std::array<std::int32_t, 12> memory{};
  std::iota(memory.begin(), memory.end(), 0);
  const std::array<std::int64_t, 3> shape{3, 1, 2};
  const std::array<std::int64_t, 3> strides{2, 99, 6};
  const View view(reinterpret_cast<std::byte*>(memory.data()), {4}, shape, strides);
  std::array<std::int32_t, 4> packed{};
  view.gather(1, std::as_writable_bytes(std::span(packed)), {4});
  CHECK(packed == std::array{6, 2, 8, 4});
  view.scatter(2, std::as_bytes(std::span(packed)), {4});
  CHECK(memory == std::array{0, 1, 6, 3, 8, 5, 6, 7, 2, 9, 4, 11});
  CHECK(view.contiguous_data({4}) == nullptr);
}

}  // namespace lowtide
