#include "monitor/diagnose/trends/trend.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <vector>

namespace lowtide {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Of part `index`, when `points` is cut into `parts`.
TrendPoint median_point(std::span<const TrendPoint> points, std::size_t index, std::size_t parts) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (auto at = points.size() * index / parts; at < points.size() * (index + 1) / parts; ++at) {
    xs.push_back(points[at].x);
    ys.push_back(points[at].y);
  }
  return {median(xs), median(ys)};
}

double slope(TrendPoint from, TrendPoint to) {
  return to.x > from.x ? (to.y - from.y) / (to.x - from.x) : 0;
}

/// Estimated from the differences between neighbours, which a step hardly moves.
double noise_about(std::span<const TrendPoint> points, double rate) {
  std::vector<double> deviations;
  for (std::size_t at = 1; at < points.size(); ++at) {
    const TrendPoint& before = points[at - 1];
    deviations.push_back(std::abs(points[at].y - before.y - (rate * (points[at].x - before.x))));
  }
  // A median deviation times 1.48 is a standard deviation. A difference has sqrt(2) times as much.
  return 1.05 * median(deviations);
}

/// Whether the last eighth stayed flat where the trend would have lifted it clear of the noise.
bool has_levelled_off(std::span<const TrendPoint> points, const Trend& trend) {
  const std::size_t parts = std::min<std::size_t>(8, points.size());
  const TrendPoint from = median_point(points, parts - 2, parts);
  const TrendPoint to = median_point(points, parts - 1, parts);
  const double expected = trend.rate * (to.x - from.x);
  return to.y - from.y < (expected / 4) - (2 * trend.noise);
}

}  // namespace

Trend fit_trend(std::span<const TrendPoint> points) {
  assert(points.size() >= min_trend_points);
  const std::array quarters{median_point(points, 0, 4), median_point(points, 1, 4),
                            median_point(points, 2, 4), median_point(points, 3, 4)};
  const std::vector slopes{slope(quarters[0], quarters[1]), slope(quarters[1], quarters[2]),
                           slope(quarters[2], quarters[3])};
  const auto [lowest, highest] = std::ranges::minmax(slopes);
  const double middle = median(slopes);

  Trend trend;
  // A step, such as workers restarting, inflates one slope. Without one, the ends are more exact.
  trend.rate = highest > 2 * middle ? middle : slope(quarters[0], quarters[3]);
  trend.rise = trend.rate * (points.back().x - points.front().x);
  trend.noise = noise_about(points, trend.rate);
  trend.steady = trend.rate > 0 && lowest >= 0.3 * trend.rate && slopes[2] >= 0.5 * trend.rate &&
                 trend.rise >= 4 * trend.noise && !has_levelled_off(points, trend);
  trend.even = lowest >= 0.6 * highest;
  // The last slope must be the lowest, since a leak's rate dips and recovers on a busy machine.
  trend.slows = slopes[2] < 0.8 * slopes[0] && slopes[2] <= slopes[1];
  return trend;
}

std::optional<Trend> fit_stairs(std::span<const TrendPoint> points) {
  const auto rise_at = [&](std::size_t at) { return points[at].y - points[at - 1].y; };
  double tallest = 0;
  for (std::size_t at = 1; at < points.size(); ++at) tallest = std::max(tallest, rise_at(at));
  std::vector<double> positions;
  Trend trend{.noise = noise_about(points, 0), .steady = true};
  for (std::size_t at = 1; at < points.size(); ++at) {
    if (rise_at(at) < tallest / 2) continue;
    positions.push_back(points[at].x);
    trend.rise += rise_at(at);
  }
  if (positions.size() < 3 || tallest <= 8 * trend.noise) return std::nullopt;

  const auto stairs = static_cast<double>(positions.size());
  const double period = (positions.back() - positions.front()) / (stairs - 1);
  const bool stays_up = points.back().y - points.front().y >= 0.8 * trend.rise;
  if (!stays_up || period <= 0 || points.back().x - positions.back() >= 1.5 * period)
    return std::nullopt;
  trend.rate = trend.rise / stairs / period;
  return trend;
}

}  // namespace lowtide
