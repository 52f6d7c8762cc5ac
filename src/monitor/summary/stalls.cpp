#include "monitor/summary/stalls.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr double high_pressure = 10;  // percent
constexpr Seconds psi_averaging_time = 10;
constexpr Seconds min_time_stalled = 2;

/// PSI's `full` stays at zero while any task can run, so a very high `some` counts too.
double stall_percent(const Sample& sample) {
  const double some = sample.pressure_some.value_or(0);
  return some >= 4 * high_pressure ? some : sample.pressure_full.value_or(0);
}

}  // namespace

bool is_under_pressure(const Sample& sample) {
  return stall_percent(sample) >= high_pressure;
}

void StallTracker::add(const Sample& sample) {
  if (!sample.pressure_some && !sample.pressure_full) return;
  const Reading now{sample.time, stall_percent(sample)};
  const Reading before = previous_.value_or(now);
  previous_ = now;
  if (!is_under_pressure(sample)) {
    past_ = thrashing();
    current_.reset();
    return;
  }
  // An average that only falls is left over from before the job.
  if (!current_ && now.percent > before.percent) current_ = Thrashing{.from = before.time};
  if (!current_) return;
  // The kernel reports an exponential moving average. Invert it to get the time stalled.
  const double area = before.percent * (now.time - before.time);
  current_->stalled += (area + (psi_averaging_time * (now.percent - before.percent))) / 100;
  if (now.percent > before.percent || now.percent >= current_->peak * 0.9) current_->to = now.time;
  current_->peak = std::max(current_->peak, now.percent);
  current_->swap = max_known(current_->swap, sample.swap);
}

std::optional<Thrashing> StallTracker::thrashing() const {
  if (!current_ || current_->stalled < min_time_stalled) return past_;
  if (!past_) return current_;
  return Thrashing{.from = past_->from,
                   .to = current_->to,
                   .stalled = past_->stalled + current_->stalled,
                   .peak = std::max(past_->peak, current_->peak),
                   .swap = max_known(past_->swap, current_->swap)};
}

}  // namespace lowtide
