#pragma once

#include <algorithm>

#include "base/units.h"

namespace lowtide {

/// A token bucket, for processor time or bytes: spending is bounded by `burst + rate * time`,
/// plus whatever single purchase overdraws it.
class Budget {
 public:
  Budget(double rate, double burst) : rate_(rate), burst_(burst), credit_(burst) {}

  /// A cost above the burst is allowed once it has been saved up for.
  [[nodiscard]] bool allows(double cost, Seconds now) const { return uncapped(now) >= cost; }

  void spend(double cost, Seconds now) {
    credit_ = std::min(uncapped(now), std::max(burst_, cost)) - cost;
    spent_at_ = now;
  }

 private:
  [[nodiscard]] double uncapped(Seconds now) const { return credit_ + (rate_ * (now - spent_at_)); }

  double rate_;
  double burst_;
  double credit_;
  Seconds spent_at_ = 0;
};

}  // namespace lowtide
