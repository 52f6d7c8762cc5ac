#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "tensor/cast.h"
#include "tensor/crc32.h"
#include "tensor/lerp.h"
#include "tensor/view.h"

namespace lowtide {
namespace {

constexpr Element f32{4, Real::f32};
constexpr std::array halves{Element{2, Real::f16}, Element{2, Real::bf16}};

std::vector<std::byte> noise(std::size_t size) {
  std::mt19937 generator(size);
  std::vector<std::byte> bytes(size);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(generator()); });
  return bytes;
}

template <typename Value>
std::vector<std::byte> cast_with(Isa isa, const std::vector<Value>& values, Element from,
                                 Element to) {
  std::vector<std::byte> result(values.size() * static_cast<std::size_t>(to.size));
  cast(reinterpret_cast<const std::byte*>(values.data()), from, result.data(), to,
       std::ssize(values), isa);
  return result;
}

}  // namespace

// The Python tests hold the best path against torch, and these the portable one against the best.
TEST_CASE("both paths cast every 16-bit value alike") {
  std::vector<std::uint16_t> all(1U << 16U);
  std::iota(all.begin(), all.end(), 0);
  for (const Element from : halves) {
    for (const Element to : {f32, halves[0], halves[1]}) {
      CHECK((cast_with(Isa::portable, all, from, to) == cast_with(best_isa(), all, from, to)));
    }
  }
}

TEST_CASE("both paths round floats alike, at ties and on either side of them") {
  std::vector<std::uint32_t> floats;
  for (std::uint32_t top = 0; top < 1U << 20U; ++top) {
    floats.insert(floats.end(), {(top << 12U) - 1, top << 12U, (top << 12U) + 1});
  }
  for (const Element to : halves) {
    CHECK((cast_with(Isa::portable, floats, f32, to) == cast_with(best_isa(), floats, f32, to)));
  }
}

TEST_CASE("both paths average alike, random rounding included") {
  std::vector<float> values(1003);
  std::ranges::generate(values, [n = 0.0F]() mutable { return std::sin(++n); });
  const std::array<std::int64_t, 1> shape{1001};
  const std::array<std::int64_t, 1> strides{1};
  const auto averaged = [&](Isa isa, Element kept, Element given, float weight) {
    auto average = cast_with(isa, values, f32, kept);
    auto latest = cast_with(isa, values, f32, given);
    const Averaged tensor{View(average.data(), kept, shape, strides),
                          View(latest.data() + given.size, given, shape, strides), 7};
    lerp({&tensor, 1}, weight, 1, isa);
    return average;
  };
  for (const Element kept : {f32, halves[1]}) {
    for (const Element given : {f32, halves[0], halves[1]}) {
      for (const float weight : {0.001F, 0.9F}) {
        const auto portable = averaged(Isa::portable, kept, given, weight);
        CHECK((portable == averaged(best_isa(), kept, given, weight)));
        CHECK((portable != cast_with(Isa::portable, values, f32, kept)));
      }
    }
  }
}

TEST_CASE("the checksum is zip's, however the data is cut, copied or aligned") {
  CHECK(crc32("123456789") == 0xcbf43926);
  for (const std::size_t size : {0UL, 1UL, 63UL, 64UL, 127UL, 128UL, 129UL, 5000UL}) {
    const auto data = noise(size);
    const Crc whole = crc32(data, 0, Isa::portable);
    for (std::size_t cut = 0; cut <= std::min(size, 70UL); ++cut) {
      const auto rest = std::span(data).subspan(cut);
      const Crc first = crc32(std::span(data).first(cut));
      CHECK(crc32(rest, first) == whole);
      CHECK(join_crcs(first, crc32(rest), std::ssize(rest)) == whole);
      for (const Isa isa : {Isa::portable, best_isa()}) {
        std::vector<std::byte> copy(size);
        CHECK(copy_with_crc32(rest, copy.data() + cut, first, isa) == whole);
        CHECK(std::ranges::equal(std::span(copy).subspan(cut), rest));
      }
    }
  }
}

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
  CHECK(view.packed_as({4}) == nullptr);
}

}  // namespace lowtide
