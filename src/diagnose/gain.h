#pragma once

#include <map>
#include <vector>

#include "diagnose/censuses.h"
#include "diagnose/figures.h"
#include "diagnose/window.h"

namespace lowtide {

/// A holder that has grown from census to census: more than once, so that it is no mere step.
struct Gain {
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
std::vector<Gain> find_gains(const std::map<pid_t, CensusHistory>& histories, Figure figure,
                             Seconds since = 0);

}  // namespace lowtide
