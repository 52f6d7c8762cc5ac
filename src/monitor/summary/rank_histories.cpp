#include "monitor/summary/rank_histories.h"

#include <algorithm>
#include <utility>

#include "monitor/summary/phases.h"

namespace lowtide {
namespace {

constexpr std::size_t most_recent_rows = 12;  // with no steps to go by, some are from tear-down

Row row_of(const RankUsage& rank, const Sample& sample) {
  return {.time = sample.time,
          .epoch = sample.place.epoch,
          .complete = sample.ended == "epoch",
          .usage = {.trainer = rank.trainer, .workers = rank.workers, .shared = rank.shared},
          .gpu = rank.gpu,
          .gpu_allocated = rank.gpu_allocated,
          .worker_count = rank.worker_count};
}

}  // namespace

const Row& RankHistory::level() const {
  return *std::ranges::max_element(recent, {}, [](const Row& row) {
    return std::pair(row.worker_count > 0, row.usage.total());
  });
}

void RankHistories::add(const Sample& sample, bool has_stepped) {
  has_stepped_since_ = has_stepped_since_ || has_stepped;
  if (sample.ranks.empty()) return;
  const bool is_aside = is_passing(sample.place.phase.value_or(""));
  const bool is_training =
      (std::exchange(has_stepped_since_, false) && !is_aside) || sample.steps.value_or(0) == 0;
  for (const RankUsage& rank : sample.ranks) {
    if (all_.size() >= most_ranks && !all_.contains(rank.rank)) continue;
    RankHistory& history = all_[rank.rank];
    const Row row = row_of(rank, sample);
    if (row.complete) history.by_epoch.add(static_cast<double>(row.epoch), row);
    history.by_time.add(row.time, row);
    if (is_training || history.recent.empty()) history.recent.push_back(row);
    if (history.recent.size() > most_recent_rows) history.recent.pop_front();
  }
}

}  // namespace lowtide
