#include "monitor/policy/rescue_planner.h"

#include <algorithm>
#include <cmath>

namespace lowtide {
namespace {

constexpr Seconds max_message_interval = 1;  // of the probe
constexpr Seconds save_startup_time = 0.5;
constexpr double slow_disk_rate = 150.0 * MiB;  // per second
constexpr double severe_stall_percent = 15;
// With much headroom, mild stalls are only a data set passing through the page cache.
constexpr double severe_stall_percent_with_headroom = 50;
constexpr Seconds min_stall_duration = 5;

/// For the writer's buffers and code.
Bytes memory_to_save(const Headroom& headroom) {
  return std::min(64 * MiB, headroom.limit / 16);
}

}  // namespace

void RescuePlanner::observe(const Reading& reading) {
  const Seconds now = reading.now;
  const Headroom& headroom = reading.headroom;
  const bool has_headroom = !reading.is_swapping && headroom.bytes > headroom.limit / 4;
  const bool stalls = reading.stall_percent >=
                      (has_headroom ? severe_stall_percent_with_headroom : severe_stall_percent);
  stalled_since_ = stalls ? std::optional(stalled_since_.value_or(now)) : std::nullopt;
  if (saving_since_) longest_save_ = std::max(longest_save_.value_or(0), now - *saving_since_);
  saving_since_ = reading.saving ? std::optional(saving_since_.value_or(now)) : std::nullopt;
  if (reading.progress > 0) trend_.add(now, headroom.bytes, reading.progress);
}

Seconds RescuePlanner::lead_time_for(const RescueReadiness& readiness) const {
  const bool is_measured = readiness.polls > 0 && longest_save_;
  const Seconds estimate =
      save_startup_time + (static_cast<double>(readiness.state_bytes) / slow_disk_rate);
  const Seconds save = std::max(longest_save_.value_or(0), is_measured ? 0 : estimate);
  return max_message_interval + (2 * readiness.poll_interval) + save;
}

Bytes RescuePlanner::reserve_for(const Reading& reading) const {
  // A job's own save, until one has been seen, may copy the state. That may overshoot --limit, but
  // not the kernel's limit.
  const Headroom& headroom = reading.headroom;
  const bool may_copy =
      reading.readiness.polls > 0 && !longest_save_ && headroom.threat != Threat::flag;
  const Bytes copy = may_copy ? std::min(reading.readiness.state_bytes, headroom.limit / 12) : 0;
  return memory_to_save(headroom) + copy;
}

std::optional<Alarm> RescuePlanner::assess(const Reading& reading) const {
  Alarm alarm{.time = reading.now,
              .threat = reading.headroom.threat,
              .headroom = std::max<Bytes>(reading.headroom.bytes, 0),
              .reserve = reserve_for(reading),
              .rate = std::llround(trend_.rate()),
              .lead_time = lead_time_for(reading.readiness)};
  if (stalled_since_ && reading.now >= *stalled_since_ + min_stall_duration) {
    alarm.threat = Threat::stalls;
    alarm.stall_percent = reading.stall_percent;
    return alarm;
  }
  if (reading.progress == 0) return std::nullopt;

  const auto steady_growth =
      static_cast<Bytes>(std::min(trend_.rate() * alarm.lead_time, static_cast<double>(max_bytes)));
  const Bytes growth = std::max(steady_growth, trend_.recurring_drop(reading.now));
  const Bytes at_next_dip = trend_.level().value_or(max_bytes) - trend_.deepest_dip();
  const Bytes lowest = std::min(reading.headroom.bytes, at_next_dip);
  if (lowest >= alarm.reserve + growth) return std::nullopt;
  alarm.reserve += (growth - steady_growth) + (reading.headroom.bytes - lowest);
  return alarm;
}

bool RescuePlanner::is_last_chance(const Headroom& headroom) {
  return headroom.bytes < (headroom.threat == Threat::flag ? 0 : memory_to_save(headroom) / 2);
}

}  // namespace lowtide
