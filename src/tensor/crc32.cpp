#include "tensor/crc32.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#ifdef LOWTIDE_AVX2
#include <immintrin.h>
#endif

// A Crc is a polynomial over GF(2), modulo the generator, with x^0 in its top bit.
namespace lowtide {
namespace {

constexpr Crc one = 0x8000'0000;

constexpr Crc times_x(Crc a) {
  return (a >> 1U) ^ ((a & 1U) * 0xedb8'8320U);
}

constexpr Crc times(Crc a, Crc b) {
  Crc product = 0;
  for (; a != 0; a <<= 1U, b = times_x(b)) product ^= (a >> 31U) * b;
  return product;
}

constexpr Crc x_to_the(std::uint64_t exponent) {
  Crc power = one;
  for (Crc square = times_x(one); exponent != 0; exponent >>= 1U, square = times(square, square)) {
    if ((exponent & 1U) != 0) power = times(power, square);
  }
  return power;
}

/// [n][byte]: what a byte leaves in the remainder when n more follow it.
constexpr auto remainders = [] {
  std::array<std::array<Crc, 256>, 8> table{};
  for (Crc byte = 0; byte < 256; ++byte) {
    Crc remainder = byte;
    for (auto& row : table) {
      for (int bit = 0; bit < 8; ++bit) remainder = times_x(remainder);
      row[byte] = remainder;
    }
  }
  return table;
}();

Crc divide_by_table(Crc remainder, std::span<const std::byte> data) {
  for (; data.size() >= 8; data = data.subspan(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, data.data(), 8);
    word ^= remainder;
    remainder = 0;
    for (unsigned n = 0; n < 8; ++n) remainder ^= remainders[7 - n][(word >> (8 * n)) & 0xffU];
  }
  for (const std::byte byte : data) {
    remainder = (remainder >> 8U) ^ remainders[0][(remainder ^ std::to_integer<Crc>(byte)) & 0xffU];
  }
  return remainder;
}

#ifdef LOWTIDE_AVX2
constexpr std::size_t lane_size = 16;
constexpr std::size_t fold_size = 4 * lane_size;

/// Carry-less multiplication moves each lane on to the next 64 bytes, where it is added in. That
/// leaves 64 bytes with the same remainder as the whole. `data` is a multiple of 64 bytes, and so
/// is the address `to`, if it copies.
template <bool copies>
LOWTIDE_AVX2 Crc divide_by_folding(Crc remainder, std::span<const std::byte> data,
                                   [[maybe_unused]] __m128i* to = nullptr) {
  constexpr auto low = static_cast<std::int64_t>(x_to_the((8 * fold_size) + 32)) * 2;
  constexpr auto high = static_cast<std::int64_t>(x_to_the((8 * fold_size) - 32)) * 2;
  const __m128i factors = _mm_set_epi64x(high, low);
  const auto* from = reinterpret_cast<const __m128i*>(data.data());

  struct Lane {
    __m128i bits;
    __m128i moved;
  };
  std::array<Lane, fold_size / lane_size> lanes{};
  lanes[0].moved = _mm_cvtsi32_si128(static_cast<int>(remainder));
  for (std::size_t left = data.size(); left > 0; left -= fold_size) {
    for (auto& [bits, moved] : lanes) {
      const __m128i next = _mm_loadu_si128(from++);
      if constexpr (copies) _mm_stream_si128(to++, next);
      bits = _mm_xor_si128(moved, next);
      moved = _mm_xor_si128(_mm_clmulepi64_si128(bits, factors, 0x00),
                            _mm_clmulepi64_si128(bits, factors, 0x11));
    }
  }
  if constexpr (copies) _mm_sfence();
  remainder = 0;
  for (const Lane& lane : lanes) {
    remainder = divide_by_table(remainder, std::bit_cast<std::array<std::byte, 16>>(lane.bits));
  }
  return remainder;
}
#endif

}  // namespace

Crc crc32(std::span<const std::byte> data, Crc before, [[maybe_unused]] Isa isa) {
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2 && data.size() >= fold_size) {
    const std::size_t whole = data.size() / fold_size * fold_size;
    before = ~divide_by_folding<false>(~before, data.first(whole));
    data = data.subspan(whole);
  }
#endif
  return ~divide_by_table(~before, data);
}

Crc copy_with_crc32(std::span<const std::byte> data, std::byte* target, Crc before, Isa isa) {
  const auto copy_plainly = [&](std::size_t size) {
    target = std::copy_n(data.data(), size, target);
    before = crc32(data.first(size), before, isa);
    data = data.subspan(size);
  };
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2 && data.size() >= 2 * fold_size) {
    copy_plainly(-reinterpret_cast<std::uintptr_t>(target) % fold_size);
    const std::size_t whole = data.size() / fold_size * fold_size;
    before =
        ~divide_by_folding<true>(~before, data.first(whole), reinterpret_cast<__m128i*>(target));
    data = data.subspan(whole);
    target += whole;
  }
#endif
  copy_plainly(data.size());
  return before;
}

Crc join_crcs(Crc first, Crc second, Bytes second_size) {
  if (first == 0) return second;
  return times(first, x_to_the(8 * static_cast<std::uint64_t>(second_size))) ^ second;
}

}  // namespace lowtide
