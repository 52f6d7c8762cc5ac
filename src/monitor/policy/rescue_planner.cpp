#include "monitor/policy/rescue_planner.h"

#include <algorithm>
#include <cmath>

namespace lowtide {
namespace {

constexpr Seconds time_to_hear = 1;  // the longest pause between two of the probe's messages
constexpr Seconds time_to_begin_a_save = 0.5;
constexpr double slow_disk = 150.0 * MiB;  // a second
// Percent of the time. With much room left, a little is only a data set passing through the cache.
constexpr double grave_stall = 15;
constexpr double grave_stall_with_room = 50;
constexpr Seconds lasting_stall = 5;

/// For the writer's buffers and code.
Bytes room_to_save(const Room& room) {
  return std::min(64 * MiB, room.limit / 16);
}

}  // namespace

void RescuePlanner::observe(const Reading& reading) {
  const Seconds now = reading.now;
  const bool has_room = !reading.swaps && reading.room.bytes > reading.room.limit / 4;
  const bool stalls = reading.stalled >= (has_room ? grave_stall_with_room : grave_stall);
  stalled_since_ = stalls ? std::optional(stalled_since_.value_or(now)) : std::nullopt;
  if (saving_since_) longest_save_ = std::max(longest_save_.value_or(0), now - *saving_since_);
  saving_since_ = reading.saving ? std::optional(saving_since_.value_or(now)) : std::nullopt;
  if (reading.work > 0) trend_.add(now, reading.room.bytes, reading.work);
}

Seconds RescuePlanner::lead_for(const Readiness& readiness) const {
  const bool is_known = readiness.polls > 0 && longest_save_;
  const Seconds guess = time_to_begin_a_save + (static_cast<double>(readiness.state) / slow_disk);
  const Seconds save = std::max(longest_save_.value_or(0), is_known ? 0 : guess);
  return time_to_hear + (2 * readiness.gap) + save;
}

Bytes RescuePlanner::reserve_for(const Reading& reading) const {
  // A save that we have never seen may copy the state. Only --limit forgives that.
  const bool may_copy =
      reading.readiness.polls > 0 && !longest_save_ && reading.room.threat != Threat::flag;
  const Bytes copy = may_copy ? std::min(reading.readiness.state, reading.room.limit / 12) : 0;
  return room_to_save(reading.room) + copy;
}

std::optional<Alarm> RescuePlanner::assess(const Reading& reading) const {
  Alarm alarm{.time = reading.now,
              .threat = reading.room.threat,
              .room = std::max<Bytes>(reading.room.bytes, 0),
              .reserve = reserve_for(reading),
              .rate = std::llround(trend_.rate()),
              .lead = lead_for(reading.readiness)};
  if (stalled_since_ && reading.now >= *stalled_since_ + lasting_stall) {
    alarm.threat = Threat::stalls;
    alarm.stalled = reading.stalled;
    return alarm;
  }
  if (reading.work == 0) return std::nullopt;

  const auto growth =
      static_cast<Bytes>(std::min(trend_.rate() * alarm.lead, static_cast<double>(max_bytes)));
  const Bytes to_come = std::max(growth, trend_.jump(reading.now));
  const Bytes at_next_dip = trend_.level().value_or(max_bytes) - trend_.dip();
  const Bytes least = std::min(reading.room.bytes, at_next_dip);
  if (least >= alarm.reserve + to_come) return std::nullopt;
  alarm.reserve += (to_come - growth) + (reading.room.bytes - least);
  return alarm;
}

bool RescuePlanner::is_last_chance(const Room& room) {
  return room.bytes < (room.threat == Threat::flag ? 0 : room_to_save(room) / 2);
}

}  // namespace lowtide
