#pragma once

#include <deque>
#include <map>

#include "monitor/summary/series.h"

namespace lowtide {

/// One rank's readings, each as the row of a job that had only this rank.
struct RankHistory {
  Series by_epoch{1};
  Series by_time{0.25};
  std::deque<Row> recent;  // the last few from training

  /// The highest that has workers: others may be from between two sets of them, or after the last.
  [[nodiscard]] const Row& level() const;
};

class RankHistories {
 public:
  /// `has_stepped` says whether the job took a step since the sample before.
  void add(const Sample& sample, bool has_stepped);

  [[nodiscard]] const std::map<std::int64_t, RankHistory>& all() const { return all_; }

 private:
  std::map<std::int64_t, RankHistory> all_;
  bool has_stepped_since_ = false;  // the last reading of the ranks
};

}  // namespace lowtide
