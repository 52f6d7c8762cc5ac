#include "monitor/sampling/sample_totals.h"

#include <algorithm>
#include <ranges>

namespace lowtide {

Usage usage_of(const Members& members, Bytes shared) {
  Usage usage{.shared = shared};
  for (const auto& [pid, member] : members) {
    if (member.role == Role::trainer) usage.trainer += member.own_anonymous();
    if (member.role == Role::worker) usage.workers += member.own_anonymous();
    if (member.role == Role::other) usage.other += member.own_anonymous();
  }
  return usage;
}

std::optional<Bytes> copied_by_workers(const Members& members) {
  std::optional<Bytes> copied;
  for (const auto& [pid, member] : members) {
    if (member.role == Role::worker) copied = plus(copied, member.copied);
  }
  return copied;
}

void add_up(const Members& members, Sample& sample) {
  for (const auto& [pid, member] : members) {
    const MemorySplit& rss = member.status.rss;
    sample.rss += rss.total();
    sample.file += std::max<Bytes>(rss.file - member.file_elsewhere, 0);
    sample.swap = plus(sample.swap, member.status.swap);
    if (member.role == Role::trainer) {
      sample.descriptors = plus(sample.descriptors, member.descriptors);
    } else if (member.role == Role::worker) {
      sample.worker_count = plus(sample.worker_count, 1);
    }
  }
  sample.copied = copied_by_workers(members);
  const Bytes unmapped = std::max<Bytes>(sample.usage.shared - mapped_shared(members), 0);
  sample.pss = sample.usage.total() - unmapped + sample.file;
}

std::vector<RankUsage> usage_by_rank(const Members& members, const Progress& progress) {
  std::map<std::int64_t, RankUsage> ranks;
  for (const auto& [pid, member] : members) {
    if (member.role != Role::trainer || !member.rank || ranks.size() >= most_ranks) continue;
    RankUsage& usage = ranks[*member.rank];
    usage.rank = *member.rank;
    usage.trainer += member.own_anonymous();
    usage.shared += member.status.rss.shared;
    const auto said = progress.processes().find(pid);
    const bool has_probe = said != progress.processes().end();
    usage.gpu = plus(usage.gpu, member.gpu || !has_probe ? member.gpu : said->second.gpu_reserved);
    if (has_probe) usage.gpu_allocated = plus(usage.gpu_allocated, said->second.gpu_allocated);
  }
  for (const auto& [pid, member] : members) {
    if (member.role != Role::worker || !member.rank || !ranks.contains(*member.rank)) continue;
    RankUsage& usage = ranks.at(*member.rank);
    usage.workers += member.own_anonymous();
    ++usage.worker_count;
  }
  const auto all = std::views::values(ranks);
  return {all.begin(), all.end()};
}

void add_up(const Progress& progress, Sample& sample) {
  if (!progress.is_known()) return;
  sample.steps = progress.steps();
  sample.counts = progress.counts();
  sample.heap_used = progress.sum(&ProbeMessage::heap_used);
  sample.heap_free = progress.sum(&ProbeMessage::heap_free);
  sample.gpu_allocated = progress.sum(&ProbeMessage::gpu_allocated);
  sample.gpu_peak = progress.sum(&ProbeMessage::gpu_peak_reserved);
  if (!sample.gpu) sample.gpu = progress.sum(&ProbeMessage::gpu_reserved);
}

}  // namespace lowtide
