#pragma once

#include <optional>

#include "monitor/policy/room_trend.h"
#include "monitor/recording/actions.h"

namespace lowtide {

/// What is left below one limit.
struct Room {
  Bytes bytes = 0;
  Bytes limit = 0;
  Threat threat = Threat::machine;
};

/// Decides when a job must begin to save itself: as late as is safe, since growth may yet level
/// off. No I/O.
class RescuePlanner {
 public:
  struct Reading {
    Seconds now = 0;
    Room room;
    std::optional<double> stalled;  // as in Alarm
    bool swaps = false;
    std::int64_t work = 0;  // steps and polls; until there are any, there is nothing to save
    Readiness readiness;
    bool saving = false;
  };

  void observe(const Reading& reading);

  /// Nothing while the job can go on.
  [[nodiscard]] std::optional<Alarm> assess(const Reading& reading) const;

  [[nodiscard]] bool is_stalled() const { return stalled_since_.has_value(); }

  /// Whether there is no time left to wait for a better moment.
  [[nodiscard]] static bool is_last_chance(const Room& room);

 private:
  [[nodiscard]] Seconds lead_for(const Readiness& readiness) const;
  [[nodiscard]] Bytes reserve_for(const Reading& reading) const;

  RoomTrend trend_;
  std::optional<Seconds> stalled_since_;
  std::optional<Seconds> saving_since_;
  std::optional<Seconds> longest_save_;
};

}  // namespace lowtide
