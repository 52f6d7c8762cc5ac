#include "monitor/summary/rank_histories.h"

#include <algorithm>
#include <utility>

#include "monitor/summary/phases.h"

namespace lowtide {
namespace {

constexpr std::size_t max_recent = 12;  // in a job that shows no steps, some are from tear-down

CompactSample sample_of(const RankUsage& rank, const Sample& sample) {
  return {.time = sample.time,
          .epoch = sample.place.epoch,
          .is_epoch_end = sample.ended == "epoch",
          .usage = {.trainer = rank.trainer, .workers = rank.workers, .shared = rank.shared},
          .gpu = rank.gpu,
          .gpu_allocated = rank.gpu_allocated,
          .worker_count = rank.worker_count};
}

}  // namespace

const CompactSample& RankHistory::level() const {
  return *std::ranges::max_element(recent, {}, [](const CompactSample& sample) {
    return std::pair(sample.worker_count > 0, sample.usage.total());
  });
}

void RankHistories::add(const Sample& sample, bool has_stepped) {
  has_stepped_ = has_stepped_ || has_stepped;
  if (sample.ranks.empty()) return;
  const bool is_paused = interrupts_training(sample.place.phase.value_or(""));
  const bool is_training =
      (std::exchange(has_stepped_, false) && !is_paused) || sample.steps.value_or(0) == 0;
  for (const RankUsage& rank : sample.ranks) {
    if (all_.size() >= max_ranks && !all_.contains(rank.rank)) continue;
    RankHistory& history = all_[rank.rank];
    const CompactSample own = sample_of(rank, sample);
    if (own.is_epoch_end) history.by_epoch.add(static_cast<double>(own.epoch), own);
    history.by_time.add(own.time, own);
    if (is_training || history.recent.empty()) history.recent.push_back(own);
    if (history.recent.size() > max_recent) history.recent.pop_front();
  }
}

}  // namespace lowtide
