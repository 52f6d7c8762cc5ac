#include "checkpoint/tensor/view.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/native/bytes.h"
#include "unit/checkpoint/tensor/cast_with.h"

namespace lowtide {
namespace {

constexpr std::array half_types{f16, bf16};

template <typename Value>
bool has_bytes_of(const std::vector<std::byte>& bytes, const std::vector<Value>& values) {
  return std::ranges::equal(bytes, std::as_bytes(std::span(values)));
}

/// From IEEE 754's definition, for a positive number. Infinity comes out as the next power of two.
double value_of(int bits, ElementType half) {
  const int places = half == f16 ? 10 : 7;
  const int bias = half == f16 ? 15 : 127;
  const auto hidden_bit = static_cast<int>(std::exp2(places));
  const int exponent = bits / hidden_bit;
  const int significand = (bits % hidden_bit) + (exponent > 0 ? hidden_bit : 0);
  return std::ldexp(significand, std::max(exponent, 1) - bias - places);
}

int infinity_of(ElementType half) {
  return half == f16 ? 0x7c00 : 0x7f80;
}

/// Floats, and the bits that stand for them in a 16-bit format.
struct Conversions {
  std::vector<float> floats;
  std::vector<std::uint16_t> bits;

  void add_both_signs(float value, int magnitude) {
    floats.insert(floats.end(), {value, -value});
    bits.push_back(static_cast<std::uint16_t>(magnitude));
    bits.push_back(static_cast<std::uint16_t>(magnitude + 0x8000));
  }
};

}  // namespace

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

TEST_CASE("every 16-bit number widens exactly, and floats narrow to the nearest, ties to even") {
  for (const ElementType half : half_types) {
    Conversions exact;
    Conversions rounded;
    for (int bits = 0; bits < infinity_of(half); ++bits) {
      exact.add_both_signs(static_cast<float>(value_of(bits, half)), bits);
      const auto tie = static_cast<float>((value_of(bits, half) + value_of(bits + 1, half)) / 2);
      rounded.add_both_signs(std::nextafter(tie, 0.0F), bits);
      rounded.add_both_signs(tie, bits + (bits % 2));
      rounded.add_both_signs(std::nextafter(tie, INFINITY), bits + 1);
    }
    exact.add_both_signs(INFINITY, infinity_of(half));
    rounded.add_both_signs(std::numeric_limits<float>::max(), infinity_of(half));
    for (const Isa isa : {Isa::portable, best_isa()}) {
      CHECK(has_bytes_of(cast_with(isa, exact.bits, half, f32), exact.floats));
      CHECK(has_bytes_of(cast_with(isa, exact.floats, f32, half), exact.bits));
      CHECK(has_bytes_of(cast_with(isa, rounded.floats, f32, half), rounded.bits));
    }
  }
}

TEST_CASE("a NaN stays NaN, even if its payload is only in the dropped bits") {
  for (const ElementType half : half_types) {
    for (const std::uint32_t bits : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
      std::vector<std::byte> narrow = cast_with(Isa::portable, std::vector{bits}, f32, half);
      float wide = 0;
      cast(narrow.data(), half, reinterpret_cast<std::byte*>(&wide), f32, 1);
      CHECK(std::isnan(wide));
    }
  }
}

#ifdef LOWTIDE_AVX2
TEST_CASE("the portable and AVX2 kernels cast every 16-bit value alike") {
  std::vector<std::uint16_t> all(1U << 16U);
  std::iota(all.begin(), all.end(), 0);
  for (const ElementType from : half_types) {
    for (const ElementType to : {f32, f16, bf16}) {
      CHECK((cast_with(Isa::portable, all, from, to) == cast_with(best_isa(), all, from, to)));
    }
  }
}

TEST_CASE("the portable and AVX2 kernels round floats alike, at ties and on either side of them") {
  std::vector<std::uint32_t> floats;
  for (std::uint32_t top = 0; top < 1U << 20U; ++top) {
    floats.insert(floats.end(), {(top << 12U) - 1, top << 12U, (top << 12U) + 1});
  }
  for (const ElementType to : half_types) {
    CHECK((cast_with(Isa::portable, floats, f32, to) == cast_with(best_isa(), floats, f32, to)));
  }
}
#endif

}  // namespace lowtide
