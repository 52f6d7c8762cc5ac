#include "monitor/summary/peaks.h"

#include <algorithm>
#include <utility>

#include "monitor/summary/series.h"

namespace lowtide {
namespace {

constexpr Seconds settling_time = 1;

void update_peak(WorkerPeak& peak, Bytes bytes, const Sample& sample) {
  if (bytes > peak.bytes) {
    peak = {bytes, sample.time, sample.worker_count.value_or(0), sample.usage.total()};
  }
}

}  // namespace

void Peaks::add(const Sample& sample) {
  track_phase(sample);
  update_peak(copied, sample.copied.value_or(0), sample);
  if (sample.worker_count) {
    update_peak(queued, sample.usage.shared - shared_without_workers_, sample);
  } else {
    shared_without_workers_ = sample.usage.shared;
  }
  dev_shm = std::max(dev_shm, sample.dev_shm.value_or(0));
}

void Peaks::add(const ProbeMessage& message) {
  if (message.event == "exit" && steps_ == 0) {
    for (auto& [name, latest] : latest_) latest.is_final = !latest.is_open;
  }
  if (message.line && interrupts_training(message.phase.value_or(""))) {
    lines_[message.phase.value_or("")] = *message.line;
  }
}

Bytes Peaks::left_over() const {
  Bytes largest = 0;
  for (const auto& [name, latest] : latest_) {
    if (latest.is_final) continue;
    const Bytes held = outside_phases_.usage.total() - latest.before.usage.total();
    largest = std::max(largest, std::min(held, latest.spike.height));
  }
  return largest;
}

void Peaks::track_phase(const Sample& sample) {
  const auto phase = sample.peak_place.value_or(sample.place).phase.value_or("");
  const bool has_stepped = sample.steps.value_or(0) > steps_ || sample.ended == "epoch";
  steps_ = sample.steps.value_or(steps_);
  if (sample.counts && sample.counts->contains("epoch")) epochs_ = sample.counts->at("epoch");
  // With gradients on, a validation looks like a new epoch until its second batch.
  if (phase == "epoch" && sample.place.epoch > epochs_ && !has_stepped && training_peak) {
    opening_peak_ = max_known(opening_peak_, sample.peak - left_over());
  } else if (const auto opening = std::exchange(opening_peak_, {}); phase != "validation") {
    training_peak = max_known(training_peak, opening);
  }
  if (interrupts_training(phase)) {
    extend_occurrence(phase, sample);
  } else if ((phase == "epoch" && !opening_peak_) || has_stepped) {
    training_peak = max_known(training_peak, sample.peak - left_over());
  }

  const bool is_in_phase =
      interrupts_training(phase) && sample.place.phase == phase && sample.ended != phase;
  const Level level{sample.usage, sample.heap_free.value_or(0)};
  for (auto& [name, latest] : latest_) {
    if (latest.is_final || (is_in_phase && name == phase)) continue;
    const Usage& before = latest.before.usage;
    const Bytes freed = std::max<Bytes>(level.heap_free - latest.before.heap_free, 0);
    const Bytes kept = std::max<Bytes>(
        level.usage.trainer + level.usage.other - before.trainer - before.other - freed, 0);
    latest.spike.kept = latest.is_open ? kept : std::min(kept, latest.spike.kept);
    // With no step to wait for, what is freed only as the job ends must not pass for a spike.
    const bool has_settled = steps_ == 0 && sample.time > latest.spike.time + settling_time;
    latest.is_final = (has_stepped || has_settled) && !latest.is_open;
    latest.is_open = false;
  }
  if (!is_in_phase && !opening_peak_) outside_phases_ = level;
}

void Peaks::extend_occurrence(const std::string& phase, const Sample& sample) {
  if (!latest_.contains(phase) || !latest_[phase].is_open) {
    if (is_rescuing_ && phase == "save") return;
    if (const auto highest = spike_in(phase)) highest_[phase] = *highest;
    latest_[phase] = {.spike = {.training_peak = training_peak},
                      .before = outside_phases_,
                      .at_first = sample.usage.total()};
  }
  Occurrence& latest = latest_[phase];
  const Usage& before = latest.before.usage;
  latest.added_by_workers =
      std::max(latest.added_by_workers,
               sample.usage.workers + sample.usage.shared - before.workers - before.shared);
  PhaseSpike& spike = latest.spike;
  if (sample.peak > spike.peak) {
    spike.time = sample.time;
    if (lines_.contains(phase)) spike.line = lines_.at(phase);
  }
  spike.peak = std::max(spike.peak, sample.peak);
  spike.height = spike.peak - before.total() - latest.added_by_workers;
  spike.rise_within = std::min(spike.height, spike.peak - latest.at_first);
}

std::optional<PhaseSpike> Peaks::spike_in(const std::string& phase) const {
  if (!latest_.contains(phase)) return std::nullopt;
  const PhaseSpike& latest = latest_.at(phase).spike;
  if (!highest_.contains(phase)) return latest;
  // Memory that stayed in use counts half, since it may be a one-off cost.
  return std::max(highest_.at(phase), latest, [](const PhaseSpike& a, const PhaseSpike& b) {
    return (2 * a.height) - a.kept < (2 * b.height) - b.kept;
  });
}

}  // namespace lowtide
