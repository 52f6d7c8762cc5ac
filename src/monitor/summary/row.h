#pragma once

#include <cstdint>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// A sample cut down to what tables and trends need, since a long run keeps many.
struct Row {
  static Row of(const Sample& sample) {
    return {.time = sample.time,
            .epoch = sample.place.epoch,
            .complete = sample.ended == "epoch",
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

  Seconds time = 0;
  std::int64_t epoch = 0;
  bool complete = false;  // taken as the epoch's last step ended, so alike from epoch to epoch
  bool estimated = false;
  Usage usage;
  Bytes peak = 0;  // over all that the row stands for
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

/// A leak that is being swapped out is still a leak.
inline std::optional<Bytes> total_with_swap(const Row& row) {
  return plus(row.usage.total(), row.swap);
}

/// How much more the job could have taken.
inline std::optional<Bytes> room_at(const Sample& sample) {
  return lesser(sample.headroom, sample.available);
}

}  // namespace lowtide
