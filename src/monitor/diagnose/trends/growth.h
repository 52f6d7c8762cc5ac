#pragma once

#include <optional>
#include <string>

#include "monitor/diagnose/trends/window.h"

namespace lowtide {

/// Steady growth in one place, which the causes share out among themselves.
struct Growth {
  Window window;
  Trend trend;
  Measure measure;
  std::string where;
  bool on_gpu = false;
  bool may_be_drift = false;  // the allocator's slack, or noise, would look the same
  double unclaimed = trend.rise;
  std::optional<double> most_to_come;  // if it is bound to level off

  /// For `bytes` of the rise.
  [[nodiscard]] double rate_of(double bytes) const { return trend.rate * bytes / trend.rise; }
  [[nodiscard]] double per_second(double bytes) const;
  [[nodiscard]] std::string pace_of(double rate) const;  // "38.0 MiB per epoch"

  /// How far another measure rises over the same window.
  [[nodiscard]] std::optional<double> rise_of(const Measure& other) const;

  [[nodiscard]] bool is_mostly_unclaimed() const { return unclaimed >= trend.rise / 2; }
};

struct Growths {
  /// Looks in `window`, or else in its second half.
  static Growths in(const Window& window);

  std::optional<Growth> trainer;
  std::optional<Growth> workers;
  std::optional<Growth> shared;
  std::optional<Growth> other;
  std::optional<Growth> gpu_allocated;
  std::optional<Growth> gpu;  // as the driver counts it, so with torch's reserve
};

}  // namespace lowtide
