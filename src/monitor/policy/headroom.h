#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>

#include "base/units.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// The memory that is left below one limit.
struct Headroom {
  Bytes bytes = 0;
  Bytes limit = 0;
  Threat threat = Threat::machine;
};

/// The memory that is left before the kernel acts.
struct KernelHeadroom {
  std::optional<Headroom> killing;
  std::optional<Headroom> throttling;

  [[nodiscard]] const std::optional<Headroom>& nearest() const {
    return throttling && (!killing || throttling->bytes < killing->bytes) ? throttling : killing;
  }
};

/// With less headroom than this below the kernel's `limit`, a kill or a freeze is imminent.
constexpr Bytes critical_headroom(Bytes limit) {
  return std::min(128 * MiB, limit / 16);
}

/// How headroom has been shrinking since training began. It compares intervals of half a second or
/// more that each hold a step, so that a validation or a save is a dip, not a slope.
class HeadroomTrend {
 public:
  /// `progress` is any count that rises with each step.
  void add(Seconds now, Bytes headroom, std::int64_t progress);

  /// The recent headroom between dips.
  [[nodiscard]] std::optional<Bytes> level() const;

  /// Bytes lost per second, if the loss is steady. One large allocation is not a rate.
  [[nodiscard]] double rate() const;

  /// The size of a lasting drop that keeps recurring, as with a leak at each epoch's end.
  [[nodiscard]] Bytes recurring_drop(Seconds now) const;

  /// The deepest dip that the job has recovered from.
  [[nodiscard]] Bytes deepest_dip() const { return deepest_dip_; }

 private:
  struct Interval {
    Seconds start = 0;
    Bytes first = 0;
    Bytes max = 0;
    Bytes min = 0;
    std::int64_t progress = 0;  // at the start
  };

  struct Drop {
    Seconds time = 0;
    Bytes size = 0;
  };

  void close(const Interval& interval);
  [[nodiscard]] double rate_of_slow_steps() const;

  std::optional<Interval> open_;
  std::deque<Interval> closed_;
  std::deque<Drop> drops_;
  bool is_dropping_ = false;
  Bytes deepest_dip_ = 0;
};

}  // namespace lowtide
