#include "monitor/summary/timeline.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lowtide {
namespace {

constexpr std::size_t max_phase_names = std::numeric_limits<std::uint32_t>::digits;
constexpr Seconds min_bucket_width = 1.0 / 64;

void merge_peaks(Timeline::Point& point, const Timeline::Point& next) {
  if (next.peak > point.peak) {
    point.peak = next.peak;
    point.peak_phase = next.peak_phase;
  }
  point.gpu_peak = max_known(point.gpu_peak, next.gpu_peak);
}

void merge_points(Timeline::Point& point, const Timeline::Point& next) {
  point.length += next.length;
  const double weight = point.length > 0 ? next.length / point.length : 1;
  const auto mean = [weight](Bytes a, Bytes b) {
    return a + static_cast<Bytes>(weight * static_cast<double>(b - a));
  };
  for (const auto part : {&Usage::trainer, &Usage::workers, &Usage::other, &Usage::shared}) {
    point.usage.*part = mean(point.usage.*part, next.usage.*part);
  }
  using Point = Timeline::Point;
  for (const auto level : {&Point::swap, &Point::page_cache, &Point::gpu}) {
    const auto a = point.*level;
    const auto b = next.*level;
    point.*level = a && b ? mean(*a, *b) : max_known(a, b);
  }
  merge_peaks(point, next);
  point.time = next.time;
  point.epoch = next.epoch;
  point.phases |= next.phases;
  point.merged = true;
}

}  // namespace

void Timeline::add(const Sample& sample) {
  const Point point = point_of(sample);
  if (sample.rss == 0) {  // the job has exited, but `peak` may hold the spike that ended it
    if (!points_.empty()) merge_peaks(points_.back(), point);
    return;
  }
  track_validation(sample, point);
  if (!points_.empty() && share_a_bucket(points_.back(), point)) {
    merge_points(points_.back(), point);
  } else {
    points_.push_back(point);
  }
  while (points_.size() > max_points) coarsen();
}

std::uint8_t Timeline::index_of(const std::optional<std::string>& phase) {
  if (!phase) return 0;
  const auto index = std::ranges::find(phase_names_, *phase) - phase_names_.begin();
  if (index == std::ssize(phase_names_)) {
    if (phase_names_.size() == max_phase_names) return 0;
    phase_names_.push_back(*phase);
  }
  return static_cast<std::uint8_t>(index);
}

Timeline::Point Timeline::point_of(const Sample& sample) {
  // A sample at a boundary still has the phase that leads up to it.
  const auto phase = index_of(sample.ended ? sample.ended : sample.place.phase);
  const auto peak_phase = sample.peak_place ? index_of(sample.peak_place->phase) : phase;
  const Seconds before = points_.empty() ? 0 : points_.back().time;
  const Seconds time = std::max(sample.time, before);
  return {.time = time,
          .length = time - before,
          .epoch = sample.place.epoch,
          .phases = (1U << phase) | (1U << peak_phase),
          .peak_phase = peak_phase,
          .usage = sample.usage,
          .peak = std::max(sample.peak, sample.usage.total()),
          .swap = sample.swap,
          .page_cache = sample.page_cache,
          .gpu = sample.gpu,
          .gpu_peak = max_known(sample.gpu, sample.gpu_peak)};
}

bool Timeline::share_a_bucket(const Point& a, const Point& b) const {
  return bucket_width_ > 0 &&
         std::floor(a.time / bucket_width_) == std::floor(b.time / bucket_width_);
}

void Timeline::coarsen() {
  bucket_width_ = std::max(2 * bucket_width_, min_bucket_width);
  auto kept = points_.begin();
  for (auto next = kept + 1; next != points_.end(); ++next) {
    if (share_a_bucket(*kept, *next)) {
      merge_points(*kept, *next);
    } else {
      *++kept = *next;
    }
  }
  points_.erase(kept + 1, points_.end());
}

void Timeline::track_validation(const Sample& sample, const Point& point) {
  const auto& phase = sample.place.phase;
  const bool ends = sample.ended == "validation";
  if (ends || phase == "validation") {
    if (!is_validating_) begin_validation(point);
    is_validating_ = true;
  } else if (!phase || phase == "epoch") {  // any other phase may be nested in the validation
    is_validating_ = false;
  }
  last_total_ = sample.usage.total();
  if (!is_validating_) return;

  Validation& validation = validations_.back();
  validation.to = point.time;
  validation.peak = std::max(validation.peak, point.peak);
  validation.after = last_total_;
  validation.rss = sample.rss;
  validation.pss = sample.pss;
  is_validating_ = !ends;
}

void Timeline::begin_validation(const Point& point) {
  const auto ordinal = validations_.empty() ? 0 : validations_.back().ordinal + 1;
  const auto is_off_stride = [&](const Validation& old) {
    return old.ordinal % validation_stride_ != 0;
  };
  if (!validations_.empty() && is_off_stride(validations_.back())) validations_.pop_back();
  if (validations_.size() == max_validations) {
    validation_stride_ *= 2;
    std::erase_if(validations_, is_off_stride);
  }
  validations_.push_back({.ordinal = ordinal,
                          .epoch = point.epoch,
                          .from = point.time - point.length,
                          .before = last_total_,
                          .peak = last_total_});
}

}  // namespace lowtide
