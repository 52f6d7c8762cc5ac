#include "monitor/summary/series.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lowtide {

CompactSample CompactSample::of(const Sample& sample) {
  return {.time = sample.time,
          .epoch = sample.place.epoch,
          .is_epoch_end = sample.ended == "epoch",
          .estimated = sample.estimated,
          .usage = sample.usage,
          .peak = sample.usage.total(),
          .rss = sample.rss,
          .pss = sample.pss,
          .swap = sample.swap,
          .page_cache = sample.page_cache,
          .heap_used = sample.heap_used,
          .heap_free = sample.heap_free,
          .gpu = sample.gpu,
          .gpu_allocated = sample.gpu_allocated,
          .copied = sample.copied,
          .descriptors = sample.descriptors,
          .worker_count = sample.worker_count.value_or(0),
          .steps = sample.steps.value_or(0)};
}

void Series::add(double position, const CompactSample& sample) {
  constexpr std::size_t max_buckets = 256;
  append_or_merge({position, sample});
  while (buckets_.size() > max_buckets) {
    bucket_width_ *= 2;
    for (const auto& bucket : std::exchange(buckets_, {})) append_or_merge(bucket);
  }
}

void Series::append_or_merge(const Bucket& bucket) {
  const auto index = [this](const Bucket& of) { return std::floor(of.position / bucket_width_); };
  if (buckets_.empty() || index(bucket) > index(buckets_.back())) {
    buckets_.push_back(bucket);
    return;
  }
  CompactSample& kept = buckets_.back().sample;
  const Bytes peak = std::max(kept.peak, bucket.sample.peak);
  if (bucket.sample.usage.total() < kept.usage.total()) kept = bucket.sample;
  kept.peak = peak;
}

std::vector<CompactSample> Series::samples() const {
  std::vector<CompactSample> samples;
  samples.reserve(buckets_.size());
  for (const auto& bucket : buckets_) samples.push_back(bucket.sample);
  return samples;
}

}  // namespace lowtide
