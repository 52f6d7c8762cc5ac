#include "monitor/summary/stalls.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr double high_pressure = 10;  // percent
constexpr Seconds averaging_time = 10;
constexpr Seconds least_time_stalled = 2;

/// While any task can run, `full` stays at zero however many others wait.
double stalled_share(const Sample& sample) {
  const double some = sample.pressure_some.value_or(0);
  return some >= 4 * high_pressure ? some : sample.pressure_full.value_or(0);
}

}  // namespace

bool Stalls::is_high(const Sample& sample) {
  return stalled_share(sample) >= high_pressure;
}

void Stalls::add(const Sample& sample) {
  if (!sample.pressure_some && !sample.pressure_full) return;
  const Reading now{sample.time, stalled_share(sample)};
  const Reading before = previous_.value_or(now);
  previous_ = now;
  if (!is_high(sample)) {
    past_ = thrashing();
    current_.reset();
    return;
  }
  // An average that only falls is left over from before the job.
  if (!current_ && now.share > before.share) current_ = Thrashing{.from = before.time};
  if (!current_) return;
  // The kernel's figure is an exponential average, so this is the time that went into it.
  const double area = before.share * (now.time - before.time);
  current_->stalled += (area + (averaging_time * (now.share - before.share))) / 100;
  if (now.share > before.share || now.share >= current_->peak * 0.9) current_->to = now.time;
  current_->peak = std::max(current_->peak, now.share);
  current_->swap = greater(current_->swap, sample.swap);
}

std::optional<Thrashing> Stalls::thrashing() const {
  if (!current_ || current_->stalled < least_time_stalled) return past_;
  if (!past_) return current_;
  return Thrashing{.from = past_->from,
                   .to = current_->to,
                   .stalled = past_->stalled + current_->stalled,
                   .peak = std::max(past_->peak, current_->peak),
                   .swap = greater(past_->swap, current_->swap)};
}

}  // namespace lowtide
