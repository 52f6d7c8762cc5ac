#include "diagnose/highs.h"

#include <algorithm>

namespace lowtide {
namespace {

void raise(High& high, Bytes bytes, const Sample& sample) {
  if (bytes > high.bytes) {
    high = {bytes, sample.time, sample.worker_count.value_or(0), sample.usage.total()};
  }
}

}  // namespace

void Highs::add(const Sample& sample, Seconds start_up_end) {
  follow_phase(sample);
  follow_files(sample, start_up_end);
  raise(copied, sample.copied.value_or(0), sample);
  if (sample.worker_count) {
    raise(queued, sample.usage.shared - shared_without_workers_, sample);
  } else {
    shared_without_workers_ = sample.usage.shared;
  }
  dev_shm = std::max(dev_shm, sample.dev_shm.value_or(0));
}

void Highs::follow_phase(const Sample& sample) {
  const auto phase = sample.peak_place.value_or(sample.place).phase.value_or("");
  const bool has_stepped = sample.steps.value_or(0) > steps_;
  steps_ = sample.steps.value_or(steps_);
  const bool is_passing = phase == "validation" || phase == "save" || phase == "load";
  if (!is_passing && (phase == "epoch" || has_stepped)) {
    training_peak = greater(training_peak, sample.peak);
  }

  const auto close = [this] {
    if (const auto highest = excursion(phase_)) excursions_[phase_] = *highest;
    phase_.clear();
  };
  if (phase != phase_) close();
  if (is_passing) {
    if (phase_.empty()) {
      phase_ = phase;
      current_ = {.training_peak = training_peak};
      brought_by_workers_ = 0;
    }
    const Usage& usage = sample.usage;
    const Usage& before = before_phase_;
    brought_by_workers_ = std::max(brought_by_workers_,
                                   usage.workers + usage.shared - before.workers - before.shared);
    if (sample.peak > current_.peak) current_.time = sample.time;
    current_.peak = std::max(current_.peak, sample.peak);
    current_.height = current_.peak - before.total() - brought_by_workers_;
    if (sample.ended != phase && sample.place.phase == phase) return;
    current_.kept = std::max<Bytes>(usage.trainer + usage.other - before.trainer - before.other, 0);
    close();
  }
  before_phase_ = sample.usage;
}

std::optional<Excursion> Highs::excursion(const std::string& phase) const {
  const auto closed = excursions_.find(phase);
  const bool is_open = !phase.empty() && phase == phase_;
  if (closed == excursions_.end()) return is_open ? std::optional(current_) : std::nullopt;
  return is_open && current_.height > closed->second.height ? current_ : closed->second;
}

/// Importing torch maps and reads hundreds of MiB, which is nobody's data.
void Highs::follow_files(const Sample& sample, Seconds start_up_end) {
  if (sample.time <= start_up_end) {
    least_cache_ = least_mapped_ = std::nullopt;
    page_cache = mapped = {};
  }
  least_cache_ = lesser(least_cache_, sample.page_cache);
  least_mapped_ = lesser(least_mapped_, sample.file);
  raise(page_cache, sample.page_cache.value_or(0) - least_cache_.value_or(0), sample);
  raise(mapped, sample.file - least_mapped_.value_or(0), sample);
}

}  // namespace lowtide
