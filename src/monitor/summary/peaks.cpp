#include "monitor/summary/peaks.h"

#include <algorithm>

#include "monitor/summary/phases.h"

namespace lowtide {
namespace {

void raise(High& high, Bytes bytes, const Sample& sample) {
  if (bytes > high.bytes) {
    high = {bytes, sample.time, sample.worker_count.value_or(0), sample.usage.total()};
  }
}

}  // namespace

void Peaks::add(const Sample& sample) {
  follow_phase(sample);
  raise(copied, sample.copied.value_or(0), sample);
  if (sample.worker_count) {
    raise(queued, sample.usage.shared - shared_without_workers_, sample);
  } else {
    shared_without_workers_ = sample.usage.shared;
  }
  dev_shm = std::max(dev_shm, sample.dev_shm.value_or(0));
}

Bytes Peaks::left_over() const {
  Bytes most = 0;
  for (const auto& [name, visit] : latest_) {
    if (visit.is_settled) continue;
    const Bytes held = outside_.usage.total() - visit.before.usage.total();
    most = std::max(most, std::min(held, visit.excursion.height));
  }
  return most;
}

void Peaks::follow_phase(const Sample& sample) {
  const auto phase = sample.peak_place.value_or(sample.place).phase.value_or("");
  const bool has_stepped = sample.steps.value_or(0) > steps_ || sample.ended == "epoch";
  steps_ = sample.steps.value_or(steps_);
  if (is_passing(phase)) {
    extend_visit(phase, sample);
  } else if (phase == "epoch" || has_stepped) {
    training_peak = greater(training_peak, sample.peak - left_over());
  }

  const bool goes_on = is_passing(phase) && sample.place.phase == phase && sample.ended != phase;
  const Level level{sample.usage, sample.heap_free.value_or(0)};
  for (auto& [name, visit] : latest_) {
    if (visit.is_settled || (goes_on && name == phase)) continue;
    const Usage& before = visit.before.usage;
    const Bytes freed = std::max<Bytes>(level.heap_free - visit.before.heap_free, 0);
    const Bytes kept = std::max<Bytes>(
        level.usage.trainer + level.usage.other - before.trainer - before.other - freed, 0);
    visit.excursion.kept = visit.is_open ? kept : std::min(kept, visit.excursion.kept);
    visit.is_settled = has_stepped && !visit.is_open;
    visit.is_open = false;
  }
  if (!goes_on) outside_ = level;
}

void Peaks::extend_visit(const std::string& phase, const Sample& sample) {
  if (!latest_.contains(phase) || !latest_[phase].is_open) {
    if (const auto highest = excursion(phase)) highest_[phase] = *highest;
    latest_[phase] = {.excursion = {.training_peak = training_peak}, .before = outside_};
  }
  Visit& visit = latest_[phase];
  const Usage& before = visit.before.usage;
  visit.brought_by_workers =
      std::max(visit.brought_by_workers,
               sample.usage.workers + sample.usage.shared - before.workers - before.shared);
  Excursion& excursion = visit.excursion;
  if (sample.peak > excursion.peak) excursion.time = sample.time;
  excursion.peak = std::max(excursion.peak, sample.peak);
  excursion.height = excursion.peak - before.total() - visit.brought_by_workers;
}

std::optional<Excursion> Peaks::excursion(const std::string& phase) const {
  if (!latest_.contains(phase)) return std::nullopt;
  const Excursion& latest = latest_.at(phase).excursion;
  if (!highest_.contains(phase)) return latest;
  return std::max(highest_.at(phase), latest, [](const Excursion& a, const Excursion& b) {
    return (2 * a.height) - a.kept < (2 * b.height) - b.kept;
  });
}

}  // namespace lowtide
