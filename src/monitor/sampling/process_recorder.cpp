#include "monitor/sampling/process_recorder.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Seconds shortest_snapshot_gap = 2;
constexpr Seconds longest_snapshot_gap = 60;

ProcessSample describe(Pid pid, const Member& member, Seconds now) {
  return {.time = now,
          .pid = pid,
          .parent = member.identity.parent,
          .name = member.identity.name,
          .role = member.role,
          .rank = member.rank,
          .rss = member.status.rss,
          .high_water = member.status.high_water > 0 ? member.status.high_water : std::nullopt,
          .swap = member.status.swap,
          .descriptors = member.descriptors,
          .gpu = member.gpu,
          .transferred = member.transferred};
}

}  // namespace

void ProcessRecorder::record_news() {
  const Seconds now = journal_.now();
  if (now >= next_snapshot_) record_all();
  for (auto& [pid, member] : members_) {
    if (!std::exchange(member.announced, true)) {
      journal_.recorder().offer_detail(describe(pid, member, now), now);
    }
  }
}

void ProcessRecorder::record_all(const std::map<Pid, host::Footprint>& footprints) {
  const Seconds now = journal_.now();
  next_snapshot_ = now + std::clamp(now / 4, shortest_snapshot_gap, longest_snapshot_gap);
  std::vector<Record> records(surroundings_.gpus().begin(), surroundings_.gpus().end());
  for (auto& [pid, member] : members_) {
    member.transferred = greater(member.transferred, host::read_transferred(root_, pid));
    ProcessSample process = describe(pid, member, now);
    if (const auto found = footprints.find(pid); found != footprints.end()) {
      process.rss = found->second.rss;
      process.pss = found->second.pss;
      process.uss = found->second.uss;
    }
    member.announced = true;
    records.emplace_back(std::move(process));
  }
  journal_.recorder().offer_snapshot(records, now);
}

void ProcessRecorder::record_end(Pid pid, const Member& member) {
  ProcessSample last = describe(pid, member, journal_.now());
  last.gone = true;
  journal_.recorder().offer_detail(last, last.time);
}

}  // namespace lowtide
