#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// A sample cut down to what tables and trends need, since a long run keeps many.
struct CompactSample {
  static CompactSample of(const Sample& sample);

  Seconds time = 0;
  std::int64_t epoch = 0;
  bool is_epoch_end = false;  // taken as the last step ended, so comparable from epoch to epoch
  bool estimated = false;
  Usage usage;
  Bytes peak = 0;  // of all the samples that this one stands for
  Bytes rss = 0;
  std::optional<Bytes> pss;
  std::optional<Bytes> swap;
  std::optional<Bytes> page_cache;
  std::optional<Bytes> heap_used;
  std::optional<Bytes> heap_free;
  std::optional<Bytes> gpu;
  std::optional<Bytes> gpu_allocated;
  std::optional<Bytes> copied;
  std::optional<std::int64_t> descriptors;
  std::int64_t worker_count = 0;
  std::int64_t steps = 0;
};

/// Memory in such a phase cannot be compared with memory at a training step.
inline bool interrupts_training(std::string_view phase) {
  return phase == "validation" || phase == "save" || phase == "load";
}

/// A leak that is being swapped out is still a leak.
inline std::optional<Bytes> total_with_swap(const CompactSample& sample) {
  return sum_known(sample.usage.total(), sample.swap);
}

/// How much more memory the job could have taken.
inline std::optional<Bytes> room_at(const Sample& sample) {
  return min_known(sample.headroom, sample.available);
}

/// Samples by time or by epoch, in bounded memory: as the run goes on, buckets double in width.
/// A bucket keeps its lowest sample, since a leak lifts the floor and a spike does not.
class Series {
 public:
  explicit Series(double bucket_width) : bucket_width_(bucket_width) {}

  void add(double position, const CompactSample& sample);
  [[nodiscard]] std::vector<CompactSample> samples() const;

 private:
  struct Bucket {
    double position = 0;
    CompactSample sample;
  };

  void append_or_merge(const Bucket& bucket);

  double bucket_width_;
  std::vector<Bucket> buckets_;
};

}  // namespace lowtide
