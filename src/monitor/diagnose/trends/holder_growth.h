#pragma once

#include <map>
#include <vector>

#include "monitor/diagnose/figures.h"
#include "monitor/diagnose/trends/window.h"
#include "monitor/summary/censuses.h"

namespace lowtide {

/// A holder that has grown from census to census: more than once, so that it is no mere step.
struct HolderGrowth {
  const Holder* holder = nullptr;  // at its largest
  const Census* first = nullptr;
  const Census* top = nullptr;  // where it was largest
  std::int64_t amount = 0;      // of the figure, from `first` to `top`
  bool lasts = false;           // it is still about that large, and was growing of late
  double per_step = 0;
  double per_epoch = 0;
  double per_second = 0;

  /// What it adds over `window` at its pace.
  [[nodiscard]] double over(const Window& window) const;

  /// How far the process grew meanwhile, which is all that the holder can account for.
  [[nodiscard]] Bytes rise() const { return top->level - first->level; }
};

/// The largest first, and those with a name before those without. Censuses well before `since` are
/// left out.
std::vector<HolderGrowth> find_gains(const std::map<Pid, CensusHistory>& histories, Figure figure,
                                     Seconds since = 0);

}  // namespace lowtide
