#include "monitor/policy/room_trend.h"

#include <algorithm>
#include <array>

namespace lowtide {
namespace {

constexpr Seconds shortest_stretch = 0.5;
constexpr Seconds slow_step = 2;
constexpr std::size_t slopes_in_a_rate = 5;
constexpr Bytes least_drop = 16 * MiB;

}  // namespace

void RoomTrend::add(Seconds now, Bytes room, std::int64_t work) {
  if (open_ && work < open_->work) *this = {};  // a trainer has ended, and another follows
  if (open_ && now >= open_->start + shortest_stretch && work > open_->work) {
    close(*open_);
    open_.reset();
  }
  if (!open_) open_ = {.start = now, .first = room, .most = room, .least = room, .work = work};
  open_->most = std::max(open_->most, room);
  open_->least = std::min(open_->least, room);
}

void RoomTrend::close(const Stretch& stretch) {
  if (closed_.size() >= 2) {
    const Bytes on_both_sides = std::min(closed_[closed_.size() - 2].most, stretch.most);
    dip_ = std::max(dip_, on_both_sides - closed_.back().least);
  }
  if (!closed_.empty()) {
    const Bytes drop = closed_.back().most - stretch.most;
    if (drop >= least_drop && is_dropping_) {
      drops_.back() = {stretch.start, std::max(drops_.back().size, drop)};
    } else if (drop >= least_drop) {
      drops_.push_back({stretch.start, drop});
    }
    is_dropping_ = drop >= least_drop;
  }
  closed_.push_back(stretch);
  if (closed_.size() > slopes_in_a_rate + 1) closed_.pop_front();
  if (drops_.size() > 3) drops_.pop_front();
}

std::optional<Bytes> RoomTrend::level() const {
  return closed_.empty() ? std::nullopt : std::optional(closed_.back().most);
}

double RoomTrend::rate() const {
  std::array<double, slopes_in_a_rate> slopes{};
  for (std::size_t at = 1; at < closed_.size(); ++at) {
    const Stretch& before = closed_[at - 1];
    slopes.at(at - 1) =
        static_cast<double>(before.most - closed_[at].most) / (closed_[at].start - before.start);
  }
  std::ranges::sort(slopes);
  return std::max({slopes[slopes.size() / 2], rate_of_slow_steps(), 0.0});
}

/// Where five stretches would be most of the run, two in a row must do.
double RoomTrend::rate_of_slow_steps() const {
  if (!open_ || closed_.size() < 2) return 0;
  const auto slope = [](const Stretch& from, const Stretch& to) {
    const Seconds length = to.start - from.start;
    return length < slow_step ? 0 : static_cast<double>(from.first - to.first) / length;
  };
  return std::min(slope(closed_[closed_.size() - 2], closed_.back()),
                  slope(closed_.back(), *open_));
}

Bytes RoomTrend::jump(Seconds now) const {
  if (drops_.size() < 3) return 0;  // any job has an optimizer's state and a first validation
  const bool has_ceased = now - drops_.back().time > drops_.back().time - drops_.front().time;
  return has_ceased ? 0 : std::ranges::min(drops_, {}, &Drop::size).size;
}

}  // namespace lowtide
