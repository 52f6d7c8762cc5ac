#include "monitor/sampling/sample_totals.h"

#include <algorithm>
#include <ranges>

namespace lowtide {

Usage usage_of(const TrackedProcesses& processes, Bytes shared) {
  Usage usage{.shared = shared};
  for (const auto& [pid, process] : processes) {
    if (process.role == Role::trainer) usage.trainer += process.own_anonymous();
    if (process.role == Role::worker) usage.workers += process.own_anonymous();
    if (process.role == Role::other) usage.other += process.own_anonymous();
  }
  return usage;
}

std::optional<Bytes> copied_by_workers(const TrackedProcesses& processes) {
  std::optional<Bytes> copied;
  for (const auto& [pid, process] : processes) {
    const bool is_known = !process.memory.is_lumped || process.copied > 0;
    if (process.role == Role::worker && is_known) copied = sum_known(copied, process.copied);
  }
  return copied;
}

void add_process_totals(const TrackedProcesses& processes, Sample& sample) {
  for (const auto& [pid, process] : processes) {
    const MemorySplit& rss = process.memory.rss;
    sample.rss += rss.total();
    sample.file += std::max<Bytes>(rss.file - process.file_counted_elsewhere, 0);
    sample.swap = sum_known(sample.swap, process.memory.swap);
    sample.commit = sum_known(sample.commit, process.memory.commit);
    if (process.role == Role::trainer) {
      sample.descriptors = sum_known(sample.descriptors, process.descriptors);
    } else if (process.role == Role::worker) {
      sample.worker_count = sum_known(sample.worker_count, 1);
    }
  }
  sample.copied = copied_by_workers(processes);
  const Bytes unmapped = std::max<Bytes>(sample.usage.shared - mapped_shared(processes), 0);
  sample.pss = sample.usage.total() - unmapped + sample.file;
}

std::vector<RankUsage> usage_by_rank(const TrackedProcesses& processes,
                                     const JobProgress& progress) {
  std::map<std::int64_t, RankUsage> ranks;
  for (const auto& [pid, process] : processes) {
    if (process.role != Role::trainer || !process.rank || ranks.size() >= max_ranks) continue;
    RankUsage& usage = ranks[*process.rank];
    usage.rank = *process.rank;
    usage.trainer += process.own_anonymous();
    usage.shared += process.memory.rss.shared;
    const ProbeMessage* probe = progress.message_of(pid);
    usage.gpu = sum_known(usage.gpu, probe && !process.gpu ? probe->gpu_reserved : process.gpu);
    if (probe) usage.gpu_allocated = sum_known(usage.gpu_allocated, probe->gpu_allocated);
  }
  for (const auto& [pid, process] : processes) {
    if (process.role != Role::worker || !process.rank || !ranks.contains(*process.rank)) continue;
    RankUsage& usage = ranks.at(*process.rank);
    usage.workers += process.own_anonymous();
    ++usage.worker_count;
  }
  const auto all = std::views::values(ranks);
  return {all.begin(), all.end()};
}

void add_probe_totals(const JobProgress& progress, Sample& sample) {
  if (!progress.is_known()) return;
  sample.steps = progress.steps();
  sample.counts = progress.counts();
  sample.heap_used = progress.sum(&ProbeMessage::heap_used);
  sample.heap_free = progress.sum(&ProbeMessage::heap_free);
  sample.gpu_allocated = progress.sum(&ProbeMessage::gpu_allocated);
  if (!sample.gpu) sample.gpu = progress.gpu_reserved();
}

}  // namespace lowtide
