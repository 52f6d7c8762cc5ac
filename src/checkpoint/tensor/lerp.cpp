#include "checkpoint/tensor/lerp.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <future>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "checkpoint/tensor/float_formats.h"

namespace lowtide {
namespace {

constexpr std::int64_t task_length = 256 * KiB;  // elements that a thread takes at a time
constexpr std::int64_t tile_length = 4096;

/// The constants of Chris Wellons's lowbias32 hash.
constexpr std::uint32_t first_hash_factor = 0x7feb352d;
constexpr std::uint32_t second_hash_factor = 0x846ca68b;

/// A range of contiguous elements.
struct LerpRange {
  std::byte* average;
  const std::byte* latest;
  std::int64_t length;
  std::uint32_t seed;
  float weight;

  /// torch interpolates from the nearer end, so that a weight of 1 gives the latest value exactly.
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
  counter = (counter ^ (counter >> 16U)) * first_hash_factor;
  return ((counter ^ (counter >> 15U)) * second_hash_factor) >> 16U;
}

#ifdef LOWTIDE_AVX2
LOWTIDE_AVX2 __m256i random_16_bits_avx2(std::uint32_t first_counter) {
  __m256i bits = _mm256_add_epi32(_mm256_set1_epi32(static_cast<int>(first_counter)),
                                  _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  bits = _mm256_xor_si256(bits, _mm256_srli_epi32(bits, 16));
  bits = _mm256_mullo_epi32(bits, _mm256_set1_epi32(static_cast<int>(first_hash_factor)));
  bits = _mm256_xor_si256(bits, _mm256_srli_epi32(bits, 15));
  bits = _mm256_mullo_epi32(bits, _mm256_set1_epi32(static_cast<int>(second_hash_factor)));
  return _mm256_srli_epi32(bits, 16);
}

/// Updates eight elements at a time. Returns the number of elements done.
template <typename Average, typename Latest>
LOWTIDE_AVX2 std::int64_t lerp_avx2(const LerpRange range) {
  const __m256 factor = _mm256_set1_ps(range.factor());
  std::int64_t n = 0;
  for (; n + 8 <= range.length; n += 8) {
    std::byte* const address = float_formats::at<Average>(range.average, n);
    const __m256 average = Average::load8(address);
    const __m256 latest = Latest::load8(float_formats::at<Latest>(range.latest, n));
    const __m256 updated = _mm256_fmadd_ps(factor, _mm256_sub_ps(latest, average),
                                           range.is_from_latest() ? latest : average);
    if constexpr (std::is_same_v<Average, float_formats::BF16>) {
      const auto counter = range.seed + static_cast<std::uint32_t>(n);
      Average::store8_with_bias(address, updated, random_16_bits_avx2(counter));
    } else {
      Average::store8(address, updated);
    }
  }
  return n;
}
#endif

template <typename Average, typename Latest>
void lerp_range(const LerpRange range, [[maybe_unused]] Isa isa) {
  std::int64_t n = 0;
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2) n = lerp_avx2<Average, Latest>(range);
#endif
  for (; n < range.length; ++n) {
    const float average = float_formats::load<Average>(range.average, n);
    const float latest = float_formats::load<Latest>(range.latest, n);
    const float updated =
        multiply_add(range.factor(), latest - average, range.is_from_latest() ? latest : average);
    if constexpr (std::is_same_v<Average, float_formats::BF16>) {
      const auto bias = random_16_bits(range.seed + static_cast<std::uint32_t>(n));
      float_formats::store<Average>(range.average, n, Average::narrow_with_bias(updated, bias));
    } else {
      float_formats::store<Average>(range.average, n, Average::narrow(updated));
    }
  }
}

struct LerpTask {
  const MovingAverage* tensor;
  std::int64_t first;
};

void run_lerp_task(const LerpTask& task, float weight, Isa isa) {
  const MovingAverage& tensor = *task.tensor;
  const ElementType average_type = tensor.average.type();
  const ElementType latest_type = tensor.latest.type();
  const std::byte* const contiguous = tensor.latest.contiguous_data(latest_type);
  const std::int64_t end = std::min(task.first + task_length, tensor.average.count());
  std::array<std::byte, tile_length * 4> tile;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::int64_t first = task.first; first < end;) {
    const std::int64_t length = contiguous ? end - first : std::min(end - first, tile_length);
    if (!contiguous) {
      const auto size = static_cast<std::size_t>(length * latest_type.size);
      tensor.latest.gather(first, std::span(tile).first(size), latest_type);
    }
    const LerpRange range{
        tensor.average.contiguous_data(average_type) + (first * average_type.size),
        contiguous ? contiguous + (first * latest_type.size) : tile.data(), length,
        tensor.seed + static_cast<std::uint32_t>(first), weight};
    float_formats::visit(latest_type.float_type, [&]<typename Latest>(Latest) {
      if (average_type.float_type == FloatType::f32)
        return lerp_range<float_formats::F32, Latest>(range, isa);
      lerp_range<float_formats::BF16, Latest>(range, isa);
    });
    first += length;
  }
}

}  // namespace

void lerp(std::span<const MovingAverage> tensors, float weight, int threads, Isa isa) {
  std::vector<LerpTask> tasks;
  std::int64_t total = 0;
  for (const MovingAverage& tensor : tensors) {
    const View& average = tensor.average;
    const FloatType float_type = average.type().float_type;
    if (average.count() == 0) continue;
    if (average.count() != tensor.latest.count() || !average.contiguous_data(average.type()) ||
        (float_type != FloatType::f32 && float_type != FloatType::bf16) ||
        tensor.latest.type().float_type == FloatType::none) {
      throw std::logic_error("the kernel cannot average these tensors");
    }
    total += average.count();
    for (std::int64_t first = 0; first < average.count(); first += task_length) {
      tasks.push_back({&tensor, first});
    }
  }
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t n = next++; n < tasks.size(); n = next++) run_lerp_task(tasks[n], weight, isa);
  };
  std::vector<std::future<void>> workers;  // their destructors wait
  for (int count = 1; count < threads && count < total / task_length; ++count) {
    // If no thread can start, the caller does all the work: an update must not stop halfway.
    workers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
}

}  // namespace lowtide
