#pragma once

#include <map>
#include <vector>

#include "monitor/diagnose/trends/window.h"
#include "monitor/summary/censuses.h"

namespace lowtide {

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
