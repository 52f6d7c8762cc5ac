#include "monitor/sampling/process_recorder.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Seconds min_snapshot_interval = 2;
constexpr Seconds max_snapshot_interval = 60;

ProcessSample sample_of(const TrackedProcess& process, Seconds now) {
  return {.time = now,
          .pid = process.handle.pid(),
          .parent = process.info.parent,
          .name = process.info.name,
          .role = process.role,
          .rank = process.rank,
          .rss = process.memory.rss,
          .high_water = process.memory.high_water > 0 ? process.memory.high_water : std::nullopt,
          .swap = process.memory.swap,
          .descriptors = process.descriptors,
          .gpu = process.gpu,
          .transferred = process.io_bytes};
}

}  // namespace

void ProcessRecorder::record_due() {
  const Seconds now = run_log_.now();
  if (now >= next_snapshot_) record_snapshot();
  for (auto& [pid, process] : processes_) {
    if (!std::exchange(process.is_recorded, true)) {
      run_log_.recorder().offer_detail(sample_of(process, now), now);
    }
  }
}

void ProcessRecorder::record_snapshot(const std::map<Pid, PageCounts>& page_counts) {
  const Seconds now = run_log_.now();
  next_snapshot_ = now + std::clamp(now / 4, min_snapshot_interval, max_snapshot_interval);
  const auto& gpus = limits_and_gpus_.gpus();
  std::vector<Record> records(gpus.begin(), gpus.end());
  for (auto& [pid, process] : processes_) {
    process.io_bytes = max_known(process.io_bytes, process.handle.io_bytes());
    ProcessSample sample = sample_of(process, now);
    if (const auto found = page_counts.find(pid); found != page_counts.end()) {
      sample.rss = found->second.rss;
      sample.pss = found->second.pss;
      sample.uss = found->second.uss;
    }
    process.is_recorded = true;
    records.emplace_back(std::move(sample));
  }
  run_log_.recorder().offer_snapshot(records, now);
}

void ProcessRecorder::record_exit(const TrackedProcess& process) {
  ProcessSample last = sample_of(process, run_log_.now());
  last.gone = true;
  run_log_.recorder().offer_detail(last, last.time);
}

}  // namespace lowtide
