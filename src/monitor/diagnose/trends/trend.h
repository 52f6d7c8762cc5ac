#pragma once

#include <optional>
#include <span>

namespace lowtide {

struct Point {
  double x = 0;
  double y = 0;
};

/// How a series moves, in a way that one step, or a few outliers, cannot sway.
struct Trend {
  double rate = 0;      // y per x
  double rise = 0;      // `rate` over the whole span
  double noise = 0;     // the standard deviation of a point about the trend
  bool steady = false;  // it rises in every part of the span, the end included
  bool even = false;    // and at much the same rate in each
  bool slows = false;   // as a warm-up does
};

inline constexpr std::size_t fewest_points = 4;

/// Needs `fewest_points`, with x ascending.
Trend fit_trend(std::span<const Point> points);

/// For growth that comes now and then, or began late: three or more like rises that never come
/// back down, the last so recent that another may follow.
std::optional<Trend> fit_stairs(std::span<const Point> points);

}  // namespace lowtide
