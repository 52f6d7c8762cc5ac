#include "monitor/diagnose/trends/window.h"

#include <fmt/format.h>

#include <algorithm>

namespace lowtide {
namespace {

constexpr Seconds shortest_timed_window = 2.5;
constexpr Seconds brief_window = 60;
constexpr Seconds longest_tear_down = 4;
constexpr double least_rise_in_stairs = 256.0 * MiB;  // new workers settle in smaller ones
constexpr std::size_t fewest_rows_to_halve = 12;

std::optional<Window> over_epochs(const RunSummary& summary) {
  auto rows = summary.by_epoch.rows();
  if (rows.size() < fewest_points) return std::nullopt;
  // Epochs that stopped long ago, as before an endless loader, say nothing of the run since.
  if (rows.back().time < summary.last_step.value_or(0) / 2) return std::nullopt;
  const auto warm_up =
      std::min(std::max<std::size_t>(2, rows.size() / 5), rows.size() - fewest_points);
  rows.erase(rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(warm_up));
  return Window{.by_epoch = true, .rows = std::move(rows)};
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
  Seconds warm = end_of_warm_up(summary);
  // What follows training is tear-down, unless it is most of the run.
  Seconds end = summary.last_step.value_or(0);
  if (end < (warm + summary.duration()) / 2) end = summary.duration();
  if (const auto& alarm = summary.actions.alarm) end = std::min(end, alarm->time);
  const bool has_ended = summary.ending.outcome == Outcome::exited;
  if (!summary.last_step && has_ended) {  // tear-down maps libraries too, for their destructors
    // The sample that tells of the peak may itself be from after the fall.
    const Seconds before_peak = summary.peak.value_or(Peak{}).time - 0.01;
    end = std::max(end - std::min(longest_tear_down, end / 4), before_peak);
    const auto later = std::ranges::upper_bound(summary.mappings, end);
    if (warm > end && later != summary.mappings.begin()) warm = *std::prev(later);
  }
  const Seconds start = warm + ((end - warm) / 10);
  Window window{.rows = summary.by_time.rows()};
  std::erase_if(window.rows, [&](const Row& row) { return row.time < start || row.time > end; });
  if (const auto& trainers = summary.censuses.of_trainers(); !trainers.empty()) {
    for (const Census& census : trainers.begin()->second.steady) {  // ranks pause together
      window.pauses.push_back({census.time - census.holdings.seconds, census.time});
    }
  }
  if (window.rows.size() < 2 * fewest_points) return std::nullopt;
  if (window.duration() < shortest_timed_window) return std::nullopt;
  return window;
}

}  // namespace

std::optional<Window> Window::of(const RunSummary& summary) {
  if (auto window = over_epochs(summary)) return window;
  return over_time(summary);
}

std::optional<Window> Window::second_half() const {
  if (rows.size() < fewest_rows_to_halve) return std::nullopt;
  Window half{.by_epoch = by_epoch,
              .rows = {rows.begin() + (std::ssize(rows) / 2), rows.end()},
              .pauses = pauses};
  if (!by_epoch && half.duration() < 2 * shortest_timed_window) return std::nullopt;
  return half;
}

double Window::position_of(const Row& row) const {
  if (by_epoch) return static_cast<double>(row.epoch);
  Seconds running = row.time;
  for (const Pause& pause : pauses)
    running -= std::max(std::min(row.time, pause.to) - pause.from, 0.0);
  return running;
}

std::optional<Trend> Window::trend(const Measure& measure) const {
  std::vector<Point> points;
  for (const auto& row : rows) {
    if (const auto value = measure(row)) {
      const double position = position_of(row);
      if (points.empty() || position > points.back().x + 1e-6)
        points.push_back({position, static_cast<double>(*value)});
    }
  }
  if (points.size() < std::max(fewest_points, rows.size() / 3)) return std::nullopt;
  const Trend trend = fit_trend(points);
  const auto stairs = by_epoch ? fit_stairs(points) : std::nullopt;
  if (!stairs || stairs->rise < least_rise_in_stairs) return trend;
  return !trend.steady || stairs->rise > 2 * trend.rise ? stairs : trend;
}

bool Window::is_brief() const {
  return by_epoch ? rows.front().epoch <= 1 : duration() < brief_window;
}

std::string Window::describe() const {
  if (by_epoch) return fmt::format("epochs {} to {}", rows.front().epoch, rows.back().epoch);
  return fmt::format("{} to {} into the run", format_duration(rows.front().time),
                     format_duration(rows.back().time));
}

}  // namespace lowtide
