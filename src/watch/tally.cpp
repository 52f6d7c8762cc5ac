#include "watch/tally.h"

#include <algorithm>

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

ProcessSample describe(pid_t pid, const Member& member, Seconds now) {
  return {.time = now,
          .pid = pid,
          .parent = member.identity.parent,
          .name = member.identity.name,
          .role = member.role,
          .rss = member.status.rss,
          .high_water = member.status.high_water > 0 ? member.status.high_water : std::nullopt,
          .swap = member.status.swap,
          .descriptors = member.descriptors,
          .gpu = member.gpu,
          .transferred = member.transferred};
}

void correct(Sample& sample, const Usage& before, const Usage& after) {
  const Bytes uncorrected = sample.usage.total();
  for (const auto part : {&Usage::trainer, &Usage::workers, &Usage::other, &Usage::shared}) {
    sample.usage.*part = std::max<Bytes>(sample.usage.*part + after.*part - before.*part, 0);
  }
  if (sample.pss) sample.pss = std::max<Bytes>(*sample.pss + sample.usage.total() - uncorrected, 0);
  sample.peak = std::max(sample.peak, sample.usage.total());
  sample.estimated = false;
}

}  // namespace lowtide
