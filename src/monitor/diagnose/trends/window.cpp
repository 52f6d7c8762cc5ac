#include "monitor/diagnose/trends/window.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <ranges>
#include <span>
#include <vector>

#include "monitor/summary/activity.h"

namespace lowtide {
namespace {

constexpr Seconds min_timed_window = 2.5;
constexpr Seconds brief_window = 60;
constexpr Seconds max_tear_down = 4;
constexpr double min_rise_in_stairs = 256.0 * MiB;  // new workers warm up in smaller jumps
constexpr std::size_t min_samples_to_halve = 12;

struct TrendPoint {
  double x = 0;
  double y = 0;
};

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
  // A median deviation times 1.48 is a standard deviation, and that of a difference is sqrt(2)
  // times that of one point.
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

/// Needs `min_trend_points`, with x ascending.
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

/// For growth that comes now and then, or began late: three or more jumps of similar size that
/// never come back down, the last so recent that another may follow.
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
  trend.from = positions.front() - period;
  return trend;
}

/// Whether the last epoch had fewer steps than the one before, and so grew by less.
bool is_last_epoch_short(const std::vector<CompactSample>& ends) {
  if (ends.size() < 3) return false;
  const auto steps_per_epoch = [&](std::size_t at) {
    return static_cast<double>(ends[at].steps - ends[at - 1].steps) /
           std::max(static_cast<double>(ends[at].epoch - ends[at - 1].epoch), 1.0);
  };
  return steps_per_epoch(ends.size() - 1) < steps_per_epoch(ends.size() - 2);
}

/// In a notebook, those of one cell. The latest cell serves if no other can.
std::vector<CompactSample> comparable_epochs(const RunSummary& summary) {
  auto samples = summary.by_epoch.samples();
  if (!summary.cells.are_followed()) return samples;
  const auto cell = summary.cells.main_cell(summary.duration())
                        .value_or(summary.cells.latest_cell(summary.duration()));
  std::erase_if(samples, [&](const CompactSample& sample) {
    return sample.time < cell.from || sample.time > cell.to;
  });
  return samples;
}

std::optional<Window> over_epochs(const RunSummary& summary) {
  auto samples = comparable_epochs(summary);
  if (summary.gpu_oom && is_last_epoch_short(samples)) samples.pop_back();
  if (samples.size() < min_trend_points) return std::nullopt;
  // Epochs that stopped long ago, as when an endless loader follows, say nothing of the run since.
  if (samples.back().time < summary.last_step.value_or(0) / 2) return std::nullopt;
  const auto warm_up =
      std::min(std::max<std::size_t>(2, samples.size() / 5), samples.size() - min_trend_points);
  const auto first = samples.begin() + static_cast<std::ptrdiff_t>(warm_up);
  Window window{
      .by_epoch = true, .samples = {first, samples.end()}, .earlier = {samples.begin(), first}};
  const auto by_time = summary.by_time.samples();
  const auto start =
      std::ranges::lower_bound(by_time, summary.start_up_end, {}, &CompactSample::time);
  if (start != by_time.end() && start->time < samples.front().time) {
    window.earlier.insert(window.earlier.begin(), *start)->epoch = 0;
  }
  return window;
}

/// Loader workers take two epochs to warm up, which matters unless an epoch is long.
Seconds end_of_warm_up(const RunSummary& summary) {
  const auto& ends = summary.first_epoch_ends;
  if (!summary.has_had_workers || summary.count_of("epoch") < 2 || ends.empty() ||
      ends[0] > summary.start_up_end + brief_window) {
    return summary.start_up_end;
  }
  return ends.size() > 1 ? ends[1] : std::min(summary.duration(), ends[0] + brief_window);
}

/// A job often ends by joining what it has gathered. That rise is no part of its growth.
Seconds start_of_final_copy(const RunSummary& summary) {
  Seconds start = summary.duration();
  for (const auto& heights : std::views::values(summary.censuses.heights())) {
    for (auto at = heights.size() - 1; at > 0 && heights[at].time > summary.duration() / 2; --at) {
      const auto& stack = heights[at].stack;
      if (is_one_off_copy(stack)) {
        start = std::min(start, std::max(heights[at - 1].time, heights[at].time - 0.5));
      } else if (at + 1 < heights.size() || !is_idle(stack)) {
        break;
      }
    }
  }
  return start;
}

Seconds cut_where_memory_ran_out(const RunSummary& summary, Seconds end) {
  if (const auto& alarm = summary.actions.alarm) end = std::min(end, alarm->time);
  if (const GpuFailure* failure = summary.gpu.failure(); failure && failure->steps_after == 0) {
    end = std::min(end, failure->account.time);  // a full card grows no further
  }
  return end;
}

/// Ranks pause together, so one trainer's censuses stand for all.
void add_census_pauses(Window& window, const RunSummary& summary) {
  const auto& trainers = summary.censuses.of_trainers();
  if (trainers.empty()) return;
  const auto longest = std::ranges::max_element(trainers, {}, [](const auto& entry) {
    return std::pair(entry.second.has_steps, entry.second.at_steps.size());
  });
  for (const Census& census : longest->second.at_steps) {
    window.pauses.push_back({census.time - census.holdings.seconds, census.time});
  }
}

std::optional<Window> over_time(const RunSummary& summary) {
  Seconds warm_up_end = end_of_warm_up(summary);
  Seconds work_start = summary.start_up_end;
  Seconds work_end = summary.end_of_work();
  if (summary.cells.are_followed()) {
    const auto cell = summary.cells.main_cell(summary.duration());
    if (!cell) return std::nullopt;
    if (warm_up_end < cell->from || warm_up_end > cell->to) work_start = warm_up_end = cell->from;
    work_end = cell->to;
  }
  // What follows training is tear-down, unless it is most of the run.
  Seconds end = summary.last_step.value_or(0);
  if (summary.cells.are_followed()) end = std::min(end, work_end);
  if (end < (warm_up_end + work_end) / 2) end = work_end;
  end = cut_where_memory_ran_out(summary, end);
  const bool has_ended = summary.ending.outcome == Outcome::exited && !summary.cells.are_followed();
  if (!summary.last_step && has_ended) {  // tear-down maps libraries too, for their destructors
    // The sample that reports the peak may have been taken after memory fell again.
    const Seconds before_peak = summary.peak.value_or(Peak{}).time - 0.01;
    end = std::max(end - std::min(max_tear_down, end / 4), before_peak);
    const auto later = std::ranges::upper_bound(summary.library_load_times, end);
    if (warm_up_end > end && later != summary.library_load_times.begin())
      warm_up_end = std::max(*std::prev(later), summary.set_up_end);
  }
  if (!summary.last_step) end = std::min(end, start_of_final_copy(summary));
  const Seconds start = warm_up_end + ((end - warm_up_end) / 10);
  Window window;
  for (const CompactSample& sample : summary.by_time.samples()) {
    if (sample.time < std::min(work_start, start) || sample.time > end) continue;
    (sample.time < start ? window.earlier : window.samples).push_back(sample);
  }
  add_census_pauses(window, summary);
  if (window.samples.size() < 2 * min_trend_points) return std::nullopt;
  if (window.duration() < min_timed_window) return std::nullopt;
  return window;
}

}  // namespace

std::optional<Window> Window::of(const RunSummary& summary) {
  if (auto window = over_epochs(summary)) return window;
  return over_time(summary);
}

std::optional<Window> Window::second_half() const {
  if (samples.size() < min_samples_to_halve) return std::nullopt;
  Window half = *this;
  const auto middle = half.samples.begin() + (std::ssize(samples) / 2);
  half.earlier.insert(half.earlier.end(), half.samples.begin(), middle);
  half.samples.erase(half.samples.begin(), middle);
  if (!by_epoch && half.duration() < 2 * min_timed_window) return std::nullopt;
  return half;
}

double Window::position_of(const CompactSample& sample) const {
  if (by_epoch) return static_cast<double>(sample.epoch);
  Seconds running = sample.time;
  for (const Pause& pause : pauses)
    running -= std::max(std::min(sample.time, pause.to) - pause.from, 0.0);
  return running;
}

std::optional<Trend> Window::trend(const SampleMetric& metric) const {
  std::vector<TrendPoint> points;
  for (const auto& sample : samples) {
    if (const auto value = metric(sample)) {
      const double position = position_of(sample);
      if (points.empty() || position > points.back().x + 1e-6)
        points.push_back({position, static_cast<double>(*value)});
    }
  }
  if (points.size() < std::max(min_trend_points, samples.size() / 3)) return std::nullopt;
  const Trend trend = fit_trend(points);
  const auto stairs = by_epoch ? fit_stairs(points) : std::nullopt;
  if (!stairs || stairs->rise < min_rise_in_stairs) return trend;
  return !trend.steady || stairs->rise > 2 * trend.rise ? stairs : trend;
}

double Window::earlier_rise(const SampleMetric& metric, double rate) const {
  // Each stretch counts for no more than the rate allows, which leaves out warm-up, and for no more
  // than it rose, which leaves out the time before a late start.
  const double stretch = span() / 6;
  double rise = 0;
  const CompactSample* later = &samples.front();
  for (const CompactSample& sample : std::views::reverse(earlier)) {
    const double length = position_of(*later) - position_of(sample);
    const auto from = metric(sample);
    const auto to = metric(*later);
    if (!from || !to || (length < stretch && &sample != &earlier.front())) continue;
    rise += std::min(static_cast<double>(*to - *from), rate * length);
    later = &sample;
  }
  return std::max(rise, 0.0);
}

const CompactSample* Window::levelled_off_at() const {
  const Bytes last = samples.back().usage.total();
  const Bytes tolerance = std::abs(last - samples.front().usage.total()) / 16;
  auto from = std::prev(samples.end());
  while (from != samples.begin() && std::abs(std::prev(from)->usage.total() - last) <= tolerance) {
    --from;
  }
  return position_of(samples.back()) - position_of(*from) >= span() / 6 ? &*from : nullptr;
}

bool Window::is_brief() const {
  return by_epoch ? samples.front().epoch <= 1 : duration() < brief_window;
}

WindowBounds Window::bounds() const {
  const CompactSample& first = samples.front();
  const CompactSample& last = samples.back();
  return {by_epoch, first.epoch, last.epoch, first.time, last.time};
}

}  // namespace lowtide
