#include "checkpoint/tensor/lerp.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <future>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "checkpoint/tensor/reals.h"

namespace lowtide {
namespace {

constexpr std::int64_t share_length = 256 * KiB;  // what a thread takes at a time
constexpr std::int64_t tile_length = 4096;

/// The constants of Chris Wellons's lowbias32 hash.
constexpr std::uint32_t first_mixer = 0x7feb352d;
constexpr std::uint32_t second_mixer = 0x846ca68b;

/// One stretch of adjacent elements.
struct Stretch {
  std::byte* average;
  const std::byte* latest;
  std::int64_t length;
  std::uint32_t seed;
  float weight;

  /// torch measures from the nearer end, so that a weight of 1 gives the latest value exactly.
  [[nodiscard]] bool is_from_latest() const { return weight >= 0.5F; }
  [[nodiscard]] float factor() const { return is_from_latest() ? weight - 1 : weight; }
};

float multiply_add(float a, float b, float c) {
#ifdef FP_FAST_FMAF
  return std::fma(a, b, c);
#else
  return static_cast<float>((double{a} * b) + c);  // the product is exact in a double
#endif
}

std::uint32_t random_16_bits(std::uint32_t counter) {
  counter = (counter ^ (counter >> 16U)) * first_mixer;
  return ((counter ^ (counter >> 15U)) * second_mixer) >> 16U;
}

#ifdef LOWTIDE_AVX2
LOWTIDE_AVX2 __m256i random_16_bits_each(std::uint32_t first_counter) {
  __m256i bits = _mm256_add_epi32(_mm256_set1_epi32(static_cast<int>(first_counter)),
                                  _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  bits = _mm256_xor_si256(bits, _mm256_srli_epi32(bits, 16));
  bits = _mm256_mullo_epi32(bits, _mm256_set1_epi32(static_cast<int>(first_mixer)));
  bits = _mm256_xor_si256(bits, _mm256_srli_epi32(bits, 15));
  bits = _mm256_mullo_epi32(bits, _mm256_set1_epi32(static_cast<int>(second_mixer)));
  return _mm256_srli_epi32(bits, 16);
}

/// Returns how many it did.
template <typename Average, typename Latest>
LOWTIDE_AVX2 std::int64_t lerp_eights(const Stretch stretch) {
  const __m256 factor = _mm256_set1_ps(stretch.factor());
  std::int64_t n = 0;
  for (; n + 8 <= stretch.length; n += 8) {
    std::byte* const place = reals::at<Average>(stretch.average, n);
    const __m256 average = Average::load8(place);
    const __m256 latest = Latest::load8(reals::at<Latest>(stretch.latest, n));
    const __m256 moved = _mm256_fmadd_ps(factor, _mm256_sub_ps(latest, average),
                                         stretch.is_from_latest() ? latest : average);
    if constexpr (std::is_same_v<Average, reals::BF16>) {
      const auto counter = stretch.seed + static_cast<std::uint32_t>(n);
      Average::store8_past(place, moved, random_16_bits_each(counter));
    } else {
      Average::store8(place, moved);
    }
  }
  return n;
}
#endif

template <typename Average, typename Latest>
void lerp_stretch(const Stretch stretch, [[maybe_unused]] Isa isa) {
  std::int64_t n = 0;
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2) n = lerp_eights<Average, Latest>(stretch);
#endif
  for (; n < stretch.length; ++n) {
    const float average = reals::load<Average>(stretch.average, n);
    const float latest = reals::load<Latest>(stretch.latest, n);
    const float moved = multiply_add(stretch.factor(), latest - average,
                                     stretch.is_from_latest() ? latest : average);
    if constexpr (std::is_same_v<Average, reals::BF16>) {
      const auto nudge = random_16_bits(stretch.seed + static_cast<std::uint32_t>(n));
      reals::store<Average>(stretch.average, n, Average::round_up_past(moved, nudge));
    } else {
      reals::store<Average>(stretch.average, n, Average::narrow(moved));
    }
  }
}

struct Share {
  const Averaged* tensor;
  std::int64_t first;
};

void lerp_share(const Share& share, float weight, Isa isa) {
  const Averaged& tensor = *share.tensor;
  const Element kept = tensor.average.element();
  const Element given = tensor.latest.element();
  const std::byte* const packed = tensor.latest.packed_as(given);
  const std::int64_t end = std::min(share.first + share_length, tensor.average.count());
  std::array<std::byte, tile_length * 4> tile;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::int64_t first = share.first; first < end;) {
    const std::int64_t length = packed ? end - first : std::min(end - first, tile_length);
    if (!packed) {
      const auto size = static_cast<std::size_t>(length * given.size);
      tensor.latest.gather(first, std::span(tile).first(size), given);
    }
    const Stretch stretch{tensor.average.packed_as(kept) + (first * kept.size),
                          packed ? packed + (first * given.size) : tile.data(), length,
                          tensor.seed + static_cast<std::uint32_t>(first), weight};
    reals::visit(given.real, [&]<typename Latest>(Latest) {
      if (kept.real == Real::f32) return lerp_stretch<reals::F32, Latest>(stretch, isa);
      lerp_stretch<reals::BF16, Latest>(stretch, isa);
    });
    first += length;
  }
}

}  // namespace

void lerp(std::span<const Averaged> tensors, float weight, int threads, Isa isa) {
  std::vector<Share> shares;
  std::int64_t total = 0;
  for (const Averaged& tensor : tensors) {
    const View& average = tensor.average;
    const Real real = average.element().real;
    if (average.count() == 0) continue;
    if (average.count() != tensor.latest.count() || !average.packed_as(average.element()) ||
        (real != Real::f32 && real != Real::bf16) || tensor.latest.element().real == Real::none) {
      throw std::logic_error("the kernel cannot average these tensors");
    }
    total += average.count();
    for (std::int64_t first = 0; first < average.count(); first += share_length) {
      shares.push_back({&tensor, first});
    }
  }
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t n = next++; n < shares.size(); n = next++) lerp_share(shares[n], weight, isa);
  };
  std::vector<std::future<void>> helpers;  // their destructors wait
  for (int count = 1; count < threads && count < total / share_length; ++count) {
    // If no thread can be had, this one does it all: an update must not stop halfway.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
}

}  // namespace lowtide
