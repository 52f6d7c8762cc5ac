#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "monitor/diagnose/trends/window.h"
#include "monitor/summary/censuses.h"

namespace lowtide {

enum class MemoryRegion : std::uint8_t { trainer, workers, shared, other, workers_and_shared, gpu };

/// Steady growth in one region of memory. Each detector claims the part that it can account for.
struct Growth {
  Window window;
  Trend trend;
  SampleMetric metric;
  MemoryRegion region = MemoryRegion::trainer;
  bool is_spread = false;     // over several regions, of which `region` grows most
  bool may_be_drift = false;  // the allocator's slack, or noise, would look the same
  double unclaimed = trend.rise;
  std::optional<double> max_further_rise;  // if the growth is bound to level off

  /// The rate that `bytes` of the rise stand for, in the window's unit or per second.
  [[nodiscard]] double rate_of(double bytes) const { return trend.rate * bytes / trend.rise; }
  [[nodiscard]] double per_second(double bytes) const;

  /// How far another metric rises over the same window.
  [[nodiscard]] std::optional<double> rise_of(const SampleMetric& other) const;

  [[nodiscard]] bool is_on_gpu() const { return region == MemoryRegion::gpu; }
  [[nodiscard]] bool is_mostly_unclaimed() const { return unclaimed >= trend.rise / 2; }
};

/// The steady growth, if any, in each region.
struct Growths {
  /// Looks in `window` and, for regions that do not grow there, in its second half.
  static Growths in(const Window& window);

  std::optional<Growth> trainer;
  std::optional<Growth> workers;
  std::optional<Growth> shared;
  std::optional<Growth> other;
  std::optional<Growth> gpu_allocated;
  std::optional<Growth> gpu;  // as the driver counts it, so with what torch has reserved
};

/// A holder that grew from census to census more than once, and so not in a single step.
struct HolderGrowth {
  const Holder* holder = nullptr;  // as `peak` saw it
  const Census* first = nullptr;
  const Census* peak = nullptr;  // where the holder was largest
  std::int64_t amount = 0;       // of the metric, from `first` to `peak`
  bool is_ongoing = false;       // the holder grew in the later half of the censuses too
  double per_step = 0;
  double per_epoch = 0;
  double per_second = 0;

  /// What the holder adds over `window` at its rate.
  [[nodiscard]] double rise_over(const Window& window) const;

  /// How far the whole process grew meanwhile. The holder cannot account for more.
  [[nodiscard]] Bytes process_rise() const { return peak->level - first->level; }
};

/// Named holders come first, then the largest. Censuses well before `since` are left out.
std::vector<HolderGrowth> find_growing_holders(const std::map<Pid, CensusHistory>& histories,
                                               const HolderMetric& metric, Seconds since = 0);

}  // namespace lowtide
