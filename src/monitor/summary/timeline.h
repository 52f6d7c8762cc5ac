#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The memory of a run over time, for the chart, in bounded memory. A short run keeps every sample.
/// A longer one merges neighbours, which averages their levels but loses no peak and no phase.
class Timeline {
 public:
  static constexpr std::size_t max_points = 4096;
  static constexpr std::size_t max_validations = 256;

  /// The part of the run from the previous point up to `time`.
  struct Point {
    Seconds time = 0;
    Seconds length = 0;
    std::int64_t epoch = 0;    // at its end
    std::uint32_t phases = 0;  // a bit for each of `phase_names()` that was seen
    std::uint8_t peak_phase = 0;
    bool merged = false;  // so the levels are means over time, not one reading
    Usage usage;
    Bytes peak = 0;
    std::optional<Bytes> swap;
    std::optional<Bytes> page_cache;
    std::optional<Bytes> gpu;
    std::optional<Bytes> gpu_peak;
  };

  /// The boundaries of one validation, with the job's total at each.
  struct Validation {
    std::int64_t ordinal = 0;  // among those that the recording shows, from 0
    std::int64_t epoch = 0;
    Seconds from = 0;
    Seconds to = 0;
    Bytes before = 0;
    Bytes peak = 0;
    Bytes after = 0;
    Bytes rss = 0;  // `rss` and `pss` are from its end
    std::optional<Bytes> pss;
  };

  void add(const Sample& sample);

  [[nodiscard]] const std::deque<Point>& points() const { return points_; }

  /// The first name is empty. It stands for no phase, and for any phase after the bits ran out.
  [[nodiscard]] const std::vector<std::string>& phase_names() const { return phase_names_; }

  /// Evenly thinned if there were many; the first and the last are always there.
  [[nodiscard]] const std::vector<Validation>& validations() const { return validations_; }

 private:
  std::uint8_t index_of(const std::optional<std::string>& phase);
  Point point_of(const Sample& sample);
  [[nodiscard]] bool share_a_bucket(const Point& a, const Point& b) const;
  void coarsen();
  void track_validation(const Sample& sample, const Point& point);
  void begin_validation(const Point& point);

  std::deque<Point> points_;  // grows without a second copy, unlike a vector
  Seconds bucket_width_ = 0;
  std::vector<std::string> phase_names_{"", "epoch", "validation", "save", "load"};

  std::vector<Validation> validations_;
  std::int64_t validation_stride_ = 1;
  bool is_validating_ = false;
  Bytes last_total_ = 0;
};

}  // namespace lowtide
