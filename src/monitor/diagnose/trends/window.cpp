#include "monitor/diagnose/trends/window.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Seconds min_timed_window = 2.5;
constexpr Seconds brief_window = 60;
constexpr Seconds max_tear_down = 4;
constexpr double min_rise_in_stairs = 256.0 * MiB;  // new workers warm up in smaller jumps
constexpr std::size_t min_samples_to_halve = 12;

std::optional<Window> over_epochs(const RunSummary& summary) {
  auto samples = summary.by_epoch.samples();
  if (samples.size() < min_trend_points) return std::nullopt;
  // Epochs that stopped long ago, as when an endless loader follows, say nothing of the run since.
  if (samples.back().time < summary.last_step.value_or(0) / 2) return std::nullopt;
  const auto warm_up =
      std::min(std::max<std::size_t>(2, samples.size() / 5), samples.size() - min_trend_points);
  samples.erase(samples.begin(), samples.begin() + static_cast<std::ptrdiff_t>(warm_up));
  return Window{.by_epoch = true, .samples = std::move(samples)};
}

/// Loaders take two epochs to warm up, which matters unless an epoch is long.
Seconds end_of_warm_up(const RunSummary& summary) {
  const auto& ends = summary.first_epoch_ends;
  if (summary.count_of("epoch") < 2 || ends.empty() ||
      ends[0] > summary.start_up_end + brief_window) {
    return summary.start_up_end;
  }
  return ends.size() > 1 ? ends[1] : std::min(summary.duration(), ends[0] + brief_window);
}

std::optional<Window> over_time(const RunSummary& summary) {
  Seconds warm_up_end = end_of_warm_up(summary);
  // What follows training is tear-down, unless it is most of the run.
  Seconds end = summary.last_step.value_or(0);
  if (end < (warm_up_end + summary.duration()) / 2) end = summary.duration();
  if (const auto& alarm = summary.actions.alarm) end = std::min(end, alarm->time);
  const bool has_ended = summary.ending.outcome == Outcome::exited;
  if (!summary.last_step && has_ended) {  // tear-down maps libraries too, for their destructors
    // The sample that reports the peak may have been taken after memory fell again.
    const Seconds before_peak = summary.peak.value_or(Peak{}).time - 0.01;
    end = std::max(end - std::min(max_tear_down, end / 4), before_peak);
    const auto later = std::ranges::upper_bound(summary.library_load_times, end);
    if (warm_up_end > end && later != summary.library_load_times.begin())
      warm_up_end = *std::prev(later);
  }
  const Seconds start = warm_up_end + ((end - warm_up_end) / 10);
  Window window{.samples = summary.by_time.samples()};
  std::erase_if(window.samples, [&](const CompactSample& sample) {
    return sample.time < start || sample.time > end;
  });
  if (const auto& trainers = summary.censuses.of_trainers(); !trainers.empty()) {
    for (const Census& census : trainers.begin()->second.at_steps) {  // ranks pause together
      window.pauses.push_back({census.time - census.holdings.seconds, census.time});
    }
  }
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
  Window half{.by_epoch = by_epoch,
              .samples = {samples.begin() + (std::ssize(samples) / 2), samples.end()},
              .pauses = pauses};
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

bool Window::is_brief() const {
  return by_epoch ? samples.front().epoch <= 1 : duration() < brief_window;
}

WindowBounds Window::bounds() const {
  const CompactSample& first = samples.front();
  const CompactSample& last = samples.back();
  return {by_epoch, first.epoch, last.epoch, first.time, last.time};
}

}  // namespace lowtide
