#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "checkpoint/tensor/cast.h"
#include "checkpoint/tensor/crc32.h"
#include "checkpoint/tensor/lerp.h"
#include "checkpoint/tensor/view.h"
#include "support/native/bytes.h"

namespace lowtide {
namespace {

constexpr std::array halves{f16, bf16};

template <typename Value>
std::vector<std::byte> cast_with(Isa isa, const std::vector<Value>& values, Element from,
                                 Element to) {
  std::vector<std::byte> result(values.size() * static_cast<std::size_t>(to.size));
  cast(reinterpret_cast<const std::byte*>(values.data()), from, result.data(), to,
       std::ssize(values), isa);
  return result;
}

template <typename Value>
bool has_bytes_of(const std::vector<std::byte>& bytes, const std::vector<Value>& values) {
  return std::ranges::equal(bytes, std::as_bytes(std::span(values)));
}

/// From IEEE 754's definition, for a positive number. Infinity comes out as the next power of two.
double value_of(int bits, Element half) {
  const int places = half == f16 ? 10 : 7;
  const int bias = half == f16 ? 15 : 127;
  const auto hidden_bit = static_cast<int>(std::exp2(places));
  const int exponent = bits / hidden_bit;
  const int significand = (bits % hidden_bit) + (exponent > 0 ? hidden_bit : 0);
  return std::ldexp(significand, std::max(exponent, 1) - bias - places);
}

int infinity_of(Element half) {
  return half == f16 ? 0x7c00 : 0x7f80;
}

/// Floats, and the bits that stand for them in a 16-bit format.
struct Pairs {
  std::vector<float> floats;
  std::vector<std::uint16_t> bits;

  void add_both_signs(float value, int magnitude) {
    floats.insert(floats.end(), {value, -value});
    bits.push_back(static_cast<std::uint16_t>(magnitude));
    bits.push_back(static_cast<std::uint16_t>(magnitude + 0x8000));
  }
};

Crc crc_bit_by_bit(std::span<const std::byte> data) {
  Crc crc = ~0U;
  for (const std::byte byte : data) {
    crc ^= std::to_integer<Crc>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0xedb88320U : 0U);
  }
  return ~crc;
}

std::vector<float> waves(std::size_t count, float step) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&, n = 0.0F]() mutable { return std::sin(++n * step); });
  return values;
}

}  // namespace

TEST_CASE("every 16-bit number widens exactly, and floats narrow to the nearest, ties to even") {
  for (const Element half : halves) {
    Pairs exact;
    Pairs rounded;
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

TEST_CASE("a NaN stays one, even if only its dropped bits say so") {
  for (const Element half : halves) {
    for (const std::uint32_t bits : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
      std::vector<std::byte> narrow = cast_with(Isa::portable, std::vector{bits}, f32, half);
      float wide = 0;
      cast(narrow.data(), half, reinterpret_cast<std::byte*>(&wide), f32, 1);
      CHECK(std::isnan(wide));
    }
  }
}

TEST_CASE("an f32 average follows torch's formula, fused") {
  const std::vector<float> start = waves(1001, 1);
  for (const Element given : {f32, f16, bf16}) {
    auto latest = cast_with(Isa::portable, waves(start.size(), 0.3F), f32, given);
    std::vector<float> ends(start.size());
    view_of(latest, given).gather(0, std::as_writable_bytes(std::span(ends)), f32);
    for (const float weight : {0.001F, 0.4F, 0.9F, 1.0F}) {
      std::vector<float> expected(start.size());
      std::ranges::transform(start, ends, expected.begin(), [&](float from, float to) {
        return weight < 0.5F ? std::fma(weight, to - from, from)
                             : std::fma(weight - 1, to - from, to);
      });
      for (const Isa isa : {Isa::portable, best_isa()}) {
        std::vector<float> average = start;
        const Averaged tensor{view_of(average, f32), view_of(latest, given)};
        lerp({&tensor, 1}, weight, 1, isa);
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
    const Averaged tensor{view_of(average, bf16), view_of(latest, f32, 2), 7};
    lerp({&tensor, 1}, 0x1p-9F, threads);  // a quarter of the way to the next bf16
    return average;
  };
  const auto average = averaged(4);
  const auto raised = std::ranges::count(average, one + 1);
  CHECK(raised + std::ranges::count(average, one) == count);
  CHECK(std::abs((static_cast<double>(raised) / count) - 0.25) < 0.002);
  CHECK((average == averaged(1)));
}

#ifdef LOWTIDE_AVX2
TEST_CASE("both paths cast every 16-bit value alike") {
  std::vector<std::uint16_t> all(1U << 16U);
  std::iota(all.begin(), all.end(), 0);
  for (const Element from : halves) {
    for (const Element to : {f32, f16, bf16}) {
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
  const std::vector<float> values = waves(1003, 1);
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
  for (const Element kept : {f32, bf16}) {
    for (const Element given : {f32, f16, bf16}) {
      for (const float weight : {0.001F, 0.9F}) {
        const auto portable = averaged(Isa::portable, kept, given, weight);
        CHECK((portable == averaged(best_isa(), kept, given, weight)));
        CHECK((portable != cast_with(Isa::portable, values, f32, kept)));
      }
    }
  }
}
#endif

TEST_CASE("the checksum is zip's, however the data is cut, copied or aligned") {
  CHECK(crc32("123456789") == 0xcbf43926);
  for (const std::size_t size : {0UL, 1UL, 63UL, 64UL, 127UL, 128UL, 129UL, 1000UL, 5000UL}) {
    const auto data = noise(size);
    const Crc whole = crc_bit_by_bit(data);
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
