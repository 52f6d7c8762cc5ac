#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "checkpoint/tensor/element_type.h"
#include "checkpoint/tensor/isa.h"

#ifdef LOWTIDE_AVX2
#include <immintrin.h>
#endif

/// Each format widens to float exactly, and narrows to the nearest, ties to even, as torch does.
/// The scalar forms only select between values, so that the compiler can vectorise loops of them.
namespace lowtide::float_formats {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

inline constexpr std::uint32_t magnitude_mask = 0x7fff'ffff;
inline constexpr std::uint32_t infinity = 0x7f80'0000;

struct F32 {
  using Bits = std::uint32_t;

  static float widen(Bits bits) { return std::bit_cast<float>(bits); }
  static Bits narrow(float value) { return std::bit_cast<Bits>(value); }
#ifdef LOWTIDE_AVX2
  LOWTIDE_AVX2 static __m256 load8(const std::byte* from) {
    return _mm256_loadu_ps(reinterpret_cast<const float*>(from));
  }
  LOWTIDE_AVX2 static void store8(std::byte* to, __m256 values) {
    _mm256_storeu_ps(reinterpret_cast<float*>(to), values);
  }
#endif
};

struct F16 {
  using Bits = std::uint16_t;
  static constexpr std::uint32_t rebias = (127U - 15U) << 23U;

  static float widen(Bits bits) {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
    std::uint32_t wide = (magnitude << 13U) + rebias;
    wide = magnitude < 0x400U ? F32::narrow(subnormal) : wide;
    wide |= magnitude >= 0x7c00U ? infinity : 0U;
    wide |= magnitude > 0x7c00U ? 0x40'0000U : 0U;  // a NaN comes out quiet
    return F32::widen(wide | ((bits & 0x8000U) << 16U));
  }
  static Bits narrow(float value) {
    const std::uint32_t magnitude = F32::narrow(value) & magnitude_mask;
    // Near 0.5 a float's last bit is 2^-24, the f16 subnormal step, so this addition rounds.
    const std::uint32_t subnormal = F32::narrow(F32::widen(magnitude) + 0.5F) - F32::narrow(0.5F);
    std::uint32_t half = (magnitude - rebias + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    half = magnitude < F32::narrow(0x1p-14F) ? subnormal : half;
    half = magnitude >= F32::narrow(0x1p16F) ? 0x7c00U : half;
    half = magnitude > infinity ? 0x7e00U | ((magnitude >> 13U) & 0x3ffU) : half;
    return static_cast<Bits>(half | ((F32::narrow(value) >> 16U) & 0x8000U));
  }
#ifdef LOWTIDE_AVX2
  LOWTIDE_AVX2 static __m256 load8(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  LOWTIDE_AVX2 static void store8(std::byte* to, __m256 values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
};

struct BF16 {
  using Bits = std::uint16_t;
  static constexpr Bits nan = 0x7fc0;

  static float widen(Bits bits) { return F32::widen(std::uint32_t{bits} << 16U); }
  static Bits narrow(float value) {
    return narrow_with_bias(value, 0x7fffU + ((F32::narrow(value) >> 16U) & 1U));
  }
  /// Adds `bias` to the low 16 bits before dropping them, so that a carry rounds up.
  static Bits narrow_with_bias(float value, std::uint32_t bias) {
    const std::uint32_t bits = F32::narrow(value);
    return static_cast<Bits>((bits & magnitude_mask) > infinity ? nan : (bits + bias) >> 16U);
  }
#ifdef LOWTIDE_AVX2
  LOWTIDE_AVX2 static __m256 load8(const std::byte* from) {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
  }
  LOWTIDE_AVX2 static void store8(std::byte* to, __m256 values) {
    const __m256i odd =
        _mm256_and_si256(_mm256_srli_epi32(_mm256_castps_si256(values), 16), _mm256_set1_epi32(1));
    store8_with_bias(to, values, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
  }
  LOWTIDE_AVX2 static void store8_with_bias(std::byte* to, __m256 values, __m256i biases) {
    const __m256i rounded =
        _mm256_srli_epi32(_mm256_add_epi32(_mm256_castps_si256(values), biases), 16);
    const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    const __m256i bits = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(nan), is_nan);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(to),
        _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
  }
#endif
};

/// The address of an array's element. Another tool's file may leave it unaligned.
template <typename Format, typename Byte>
Byte* at(Byte* array, std::int64_t index) {
  return array + (index * Bytes{sizeof(typename Format::Bits)});
}

template <typename Format>
float load(const std::byte* array, std::int64_t index) {
  typename Format::Bits bits = 0;
  std::memcpy(&bits, at<Format>(array, index), sizeof bits);
  return Format::widen(bits);
}

template <typename Format>
void store(std::byte* array, std::int64_t index, typename Format::Bits bits) {
  std::memcpy(at<Format>(array, index), &bits, sizeof bits);
}

/// Calls `visitor` with the format that `type` names.
template <typename Visitor>
void visit(FloatType type, const Visitor& visitor) {
  switch (type) {
    case FloatType::f32:
      return visitor(F32{});
    case FloatType::f16:
      return visitor(F16{});
    case FloatType::bf16:
      return visitor(BF16{});
    case FloatType::none:
      throw std::logic_error("the kernels cannot compute with this dtype");
  }
}

}  // namespace lowtide::float_formats
