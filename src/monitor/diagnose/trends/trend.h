#pragma once

#include <optional>
#include <span>

namespace lowtide {

struct TrendPoint {
  double x = 0;
  double y = 0;
};

/// How a series moves, estimated so that one step or a few outliers cannot sway it.
struct Trend {
  double rate = 0;      // y per x
  double rise = 0;      // `rate` times the whole span
  double noise = 0;     // the standard deviation of a point about the trend
  bool steady = false;  // the series rises in every part of the span, the end included
  bool even = false;    // at much the same rate in each part
  bool slows = false;   // as a warm-up does
};

inline constexpr std::size_t min_trend_points = 4;

/// Needs `min_trend_points`, with x ascending.
Trend fit_trend(std::span<const TrendPoint> points);

/// For growth that comes now and then, or began late: three or more jumps of similar size that
/// never come back down, the last so recent that another may follow.
std::optional<Trend> fit_stairs(std::span<const TrendPoint> points);

}  // namespace lowtide
