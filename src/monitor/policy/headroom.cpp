#include "monitor/policy/headroom.h"

#include <algorithm>
#include <array>

namespace lowtide {
namespace {

constexpr Seconds min_interval = 0.5;
constexpr Seconds slow_step = 2;
constexpr std::size_t slopes_per_rate = 5;
constexpr Bytes min_drop = 16 * MiB;
// Two drops prove nothing: every job allocates its optimizer's state, and has a first validation.
constexpr std::size_t drops_to_recur = 3;

}  // namespace

void HeadroomTrend::add(Seconds now, Bytes headroom, std::int64_t progress) {
  if (open_ && progress < open_->progress) *this = {};  // a trainer has ended, and another follows
  if (open_ && now >= open_->start + min_interval && progress > open_->progress) {
    close(*open_);
    open_.reset();
  }
  if (!open_) open_ = {now, headroom, headroom, headroom, progress};
  open_->max = std::max(open_->max, headroom);
  open_->min = std::min(open_->min, headroom);
}

void HeadroomTrend::close(const Interval& interval) {
  if (closed_.size() >= 2) {
    const Bytes on_both_sides = std::min(closed_[closed_.size() - 2].max, interval.max);
    deepest_dip_ = std::max(deepest_dip_, on_both_sides - closed_.back().min);
  }
  if (!closed_.empty()) {
    const Bytes drop = closed_.back().max - interval.max;
    if (drop >= min_drop && is_dropping_) {
      drops_.back() = {interval.start, std::max(drops_.back().size, drop)};
    } else if (drop >= min_drop) {
      drops_.push_back({interval.start, drop});
    }
    is_dropping_ = drop >= min_drop;
  }
  closed_.push_back(interval);
  if (closed_.size() > slopes_per_rate + 1) closed_.pop_front();
  if (drops_.size() > drops_to_recur) drops_.pop_front();
}

std::optional<Bytes> HeadroomTrend::level() const {
  return closed_.empty() ? std::nullopt : std::optional(closed_.back().max);
}

double HeadroomTrend::rate() const {
  std::array<double, slopes_per_rate> slopes{};
  for (std::size_t i = 1; i < closed_.size(); ++i) {
    const Interval& before = closed_[i - 1];
    slopes.at(i - 1) =
        static_cast<double>(before.max - closed_[i].max) / (closed_[i].start - before.start);
  }
  std::ranges::sort(slopes);
  return std::max({slopes[slopes.size() / 2], rate_of_slow_steps(), 0.0});
}

/// With slow steps, five intervals could be most of the run, so two slopes in a row must do.
double HeadroomTrend::rate_of_slow_steps() const {
  if (!open_ || closed_.size() < 2) return 0;
  const auto slope = [](const Interval& from, const Interval& to) {
    const Seconds length = to.start - from.start;
    return length < slow_step ? 0 : static_cast<double>(from.first - to.first) / length;
  };
  return std::min(slope(closed_[closed_.size() - 2], closed_.back()),
                  slope(closed_.back(), *open_));
}

Bytes HeadroomTrend::recurring_drop(Seconds now) const {
  if (drops_.size() < drops_to_recur) return 0;
  const bool has_ceased = now - drops_.back().time > drops_.back().time - drops_.front().time;
  return has_ceased ? 0 : std::ranges::min(drops_, {}, &Drop::size).size;
}

}  // namespace lowtide
