#pragma once

#include <cstdint>
#include <optional>

#include "monitor/policy/headroom.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// Decides when a job must begin to save itself: as late as is safe, since growth may yet level
/// off.
class RescuePlanner {
 public:
  struct Reading {
    Seconds now = 0;
    Headroom headroom;
    std::optional<double> stall_percent;
    bool is_swapping = false;
    std::int64_t progress = 0;  // steps and polls; until there are any, there is nothing to save
    RescueReadiness readiness;
    bool saving = false;
  };

  void observe(const Reading& reading);

  /// Nothing while the job can go on.
  [[nodiscard]] std::optional<Alarm> assess(const Reading& reading) const;

  [[nodiscard]] bool is_stalled() const { return stalled_since_.has_value(); }

  /// Whether there is no time left to wait for a better moment to save.
  [[nodiscard]] static bool is_last_chance(const Headroom& headroom);

 private:
  [[nodiscard]] Seconds lead_time_for(const RescueReadiness& readiness) const;
  [[nodiscard]] Bytes reserve_for(const Reading& reading) const;

  HeadroomTrend trend_;
  std::optional<Seconds> stalled_since_;
  std::optional<Seconds> saving_since_;
  std::optional<Seconds> longest_save_;
};

}  // namespace lowtide
