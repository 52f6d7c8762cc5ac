#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "monitor/summary/run_summary.h"

namespace lowtide {

/// A quantity that can be read off a sample, such as `&CompactSample::gpu`.
using SampleMetric = std::function<std::optional<Bytes>(const CompactSample&)>;

/// How a series moves, estimated so that one step or a few outliers cannot sway it.
struct Trend {
  double rate = 0;      // per epoch or per second
  double rise = 0;      // `rate` times the whole span
  double noise = 0;     // the standard deviation of a point about the trend
  double from = 0;      // the position at which the rise begins, if later than the span does
  bool steady = false;  // the series rises in every part of the span, the end included
  bool even = false;    // at much the same rate in each part
  bool slows = false;   // as a warm-up does
};

inline constexpr std::size_t min_trend_points = 4;

/// Where a Window begins and ends.
struct WindowBounds {
  bool by_epoch = false;
  std::int64_t first_epoch = 0;
  std::int64_t last_epoch = 0;
  Seconds from = 0;
  Seconds to = 0;
};

/// The samples of a run that can be compared with each other: the ends of epochs after warm-up
/// or, where those are too few, the lowest samples over time after start-up.
struct Window {
  /// Nothing if the run is too short to judge.
  static std::optional<Window> of(const RunSummary& summary);

  /// For growth that starts late. Nothing if the half would be too short.
  [[nodiscard]] std::optional<Window> second_half() const;

  /// Per epoch if `by_epoch`, else per second. Nothing if most samples lack the metric.
  [[nodiscard]] std::optional<Trend> trend(const SampleMetric& metric) const;

  /// What growth at `rate` added before the window, as far as the samples of that time bear it out.
  [[nodiscard]] double earlier_rise(const SampleMetric& metric, double rate) const;

  /// The first sample from which the total stays near its last value, unless that is only the end.
  [[nodiscard]] const CompactSample* levelled_off_at() const;

  [[nodiscard]] WindowBounds bounds() const;
  [[nodiscard]] Seconds duration() const { return samples.back().time - samples.front().time; }

  /// In the unit of the window's rates.
  [[nodiscard]] double position_of(const CompactSample& sample) const;
  [[nodiscard]] double span() const {
    return position_of(samples.back()) - position_of(samples.front());
  }

  /// Whether warm-up alone could fill the window.
  [[nodiscard]] bool is_brief() const;

  struct Pause {
    Seconds from = 0;
    Seconds to = 0;
  };

  bool by_epoch = false;
  std::vector<CompactSample> samples;
  std::vector<CompactSample> earlier;  // like `samples`, from the end of start-up
  std::vector<Pause> pauses;           // for censuses, during which the job could not grow
};

}  // namespace lowtide
