#include "monitor/recording/recorder.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "monitor/recording/codec.h"

namespace lowtide {
namespace {

void inherit_peaks(Sample& sample, const Sample& earlier) {
  if (earlier.peak > sample.peak) {
    sample.peak = earlier.peak;
    sample.peak_place = earlier.peak_place.value_or(earlier.place);
  }
  sample.gpu_peak = max_known(sample.gpu_peak, max_known(earlier.gpu_peak, earlier.gpu));
}

}  // namespace

Seconds Recorder::max_sample_interval(Seconds now) {
  return std::clamp(now / 120, 0.25, 5.0);
}

bool Recorder::is_wanted(const Sample& sample, Reason reason) const {
  if (!last_written_) return true;
  if (sample.ended == "epoch") return extra_samples_.allows(0, sample.time);
  if (reason == Reason::urgent) return extra_samples_.allows(burst / 4, sample.time);
  const Bytes before = last_written_->usage.total();
  const bool moved = std::abs(sample.usage.total() - before) > std::max(64 * MiB, before / 10);
  // Half of the budget is reserved for the ends of epochs, on which the report is built.
  return (reason == Reason::mark || moved) && extra_samples_.allows(burst / 2, sample.time);
}

/// Drops `ranks` from most samples. The gaps grow, so that a week keeps under 2,000 readings.
void Recorder::thin_ranks(Sample& sample) {
  const bool ends_epoch = sample.ended == "epoch";
  Seconds& due = ends_epoch ? ranks_due_at_epoch_end_ : ranks_due_;
  if (sample.time < due) sample.ranks.clear();
  if (sample.ranks.empty()) return;
  due = sample.time + (ends_epoch ? sample.time / 80 : std::max(sample.time / 40, 0.2));
}

void Recorder::offer(Sample sample, Reason reason) {
  if (last_dropped_) inherit_peaks(sample, *last_dropped_);
  const bool due =
      reason == Reason::last ||
      (last_written_ && sample.time - last_written_->time >= max_sample_interval(sample.time));
  if (!due && !is_wanted(sample, reason)) {
    last_dropped_ = std::move(sample);
    return;
  }
  last_dropped_.reset();
  thin_ranks(sample);
  if (sample.peak_place == sample.place) sample.peak_place.reset();
  if (sample.gpu_peak <= sample.gpu) sample.gpu_peak.reset();
  if (std::exchange(last_allocator_peak_, sample.allocator_peak) == sample.allocator_peak) {
    sample.allocator_peak.reset();
  }
  if (std::exchange(last_counts_, sample.counts) == sample.counts && reason != Reason::last) {
    sample.counts.reset();
  }
  const double size = emit(sample);
  if (!due) extra_samples_.spend(size, sample.time);
  last_written_ = std::move(sample);
}

void Recorder::offer_snapshot(std::span<const Record> records, Seconds now) {
  if (!details_.allows(0, now)) return;
  for (const auto& record : records) details_.spend(emit(record), now);
}

void Recorder::offer_detail(const Record& record, Seconds now) {
  if (details_.allows(burst / 2, now)) details_.spend(emit(record), now);
}

void Recorder::offer_census(const Census& census) {
  const double trainers_reserve = census.role == Role::worker ? burst / 4 : 0;
  if (censuses_.allows(trainers_reserve, census.time)) censuses_.spend(emit(census), census.time);
}

void Recorder::offer_height(const Height& height, bool is_near_limit) {
  if (heights_.allows(is_near_limit ? 0 : burst / 9, height.time)) {
    heights_.spend(emit(height), height.time);
  }
}

void Recorder::offer_gpu_detail(const Record& record, Seconds now, bool is_vital) {
  if (gpu_details_.allows(is_vital ? 0 : burst / 3, now)) gpu_details_.spend(emit(record), now);
}

void Recorder::offer_large_input(const ProbeMessage& message) {
  if (large_inputs_.allows(0, message.time)) large_inputs_.spend(emit(message), message.time);
}

void Recorder::offer_exit_evidence(const Record& record, Seconds now) {
  if (exit_evidence_.allows(0, now)) exit_evidence_.spend(emit(record), now);
}

double Recorder::emit(const Record& record) {
  const auto line = encode(record);
  sink_(record, line);
  return static_cast<double>(line.size());
}

}  // namespace lowtide
