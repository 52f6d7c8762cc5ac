#include "checkpoint/tensor/lerp.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/native/bytes.h"
#include "unit/checkpoint/tensor/cast_with.h"

namespace lowtide {
namespace {

std::vector<float> sine_wave(std::size_t count, float step) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&, n = 0.0F]() mutable { return std::sin(++n * step); });
  return values;
}

}  // namespace

TEST_CASE("an f32 average follows torch's formula, fused") {
  const std::vector<float> start = sine_wave(1001, 1);
  for (const ElementType latest_type : {f32, f16, bf16}) {
    auto latest = cast_with(Isa::portable, sine_wave(start.size(), 0.3F), f32, latest_type);
    std::vector<float> ends(start.size());
    view_of(latest, latest_type).gather(0, std::as_writable_bytes(std::span(ends)), f32);
    for (const float weight : {0.001F, 0.4F, 0.9F, 1.0F}) {
      std::vector<float> expected(start.size());
      std::ranges::transform(start, ends, expected.begin(), [&](float from, float to) {
        return weight < 0.5F ? std::fma(weight, to - from, from)
                             : std::fma(weight - 1, to - from, to);
      });
      for (const Isa isa : {Isa::portable, best_isa()}) {
        std::vector<float> average = start;
        const MovingAverage tensor{view_of(average, f32), view_of(latest, latest_type)};
        lerp(one_batch(std::vector{tensor}), weight, 1, isa);
        CHECK((average == expected));
      }
    }
  }
}

TEST_CASE("a bf16 average rounds up in proportion, whatever the number of threads") {
  constexpr std::uint16_t one = 0x3f80;
  constexpr std::size_t count = (1U << 20U) + 3;
  std::vector<float> latest(2 * count, 2.0F);
  const auto averaged = [&](int threads) {
    std::vector<std::uint16_t> average(count, one);
    const MovingAverage tensor{view_of(average, bf16), view_of(latest, f32, 2), 7};
    // A quarter of the way to the next bf16.
    lerp(one_batch(std::vector{tensor}), 0x1p-9F, threads);
    return average;
  };
  const auto average = averaged(4);
  const auto raised = std::ranges::count(average, one + 1);
  CHECK(raised + std::ranges::count(average, one) == count);
  CHECK(std::abs((static_cast<double>(raised) / count) - 0.25) < 0.002);
  CHECK((average == averaged(1)));
}

#ifdef LOWTIDE_AVX2
TEST_CASE("the portable and AVX2 kernels average alike, random rounding included") {
  const std::vector<float> values = sine_wave(1003, 1);
  const std::array<std::int64_t, 1> shape{1001};
  const std::array<std::int64_t, 1> strides{1};
  const auto averaged = [&](Isa isa, ElementType average_type, ElementType latest_type,
                            float weight) {
    auto average = cast_with(isa, values, f32, average_type);
    auto latest = cast_with(isa, values, f32, latest_type);
    const MovingAverage tensor{View(average.data(), average_type, shape, strides),
                               View(latest.data() + latest_type.size, latest_type, shape, strides),
                               7};
    lerp(one_batch(std::vector{tensor}), weight, 1, isa);
    return average;
  };
  for (const ElementType average_type : {f32, bf16}) {
    for (const ElementType latest_type : {f32, f16, bf16}) {
      for (const float weight : {0.001F, 0.9F}) {
        const auto portable = averaged(Isa::portable, average_type, latest_type, weight);
        CHECK((portable == averaged(best_isa(), average_type, latest_type, weight)));
        CHECK((portable != cast_with(Isa::portable, values, f32, average_type)));
      }
    }
  }
}
#endif

}  // namespace lowtide
