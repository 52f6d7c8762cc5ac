#pragma once

#include <algorithm>

#include "base/units.h"

namespace lowtide {

/// Limits the spending of processor time or bytes to `burst + rate * time`, plus the one cost that
/// overdraws the bucket.
class TokenBucket {
 public:
  TokenBucket(double rate, double burst) : rate_(rate), burst_(burst), credit_(burst) {}

  /// A cost above the burst is allowed once enough time has passed to pay for it.
  [[nodiscard]] bool allows(double cost, Seconds now) const { return uncapped(now) >= cost; }

  /// What a cost has just left. Negative if it overdrew the bucket.
  [[nodiscard]] double credit() const { return credit_; }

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
