#pragma once

#include <deque>
#include <map>

#include "monitor/summary/series.h"

namespace lowtide {

/// One rank's samples, each as if the job had only this rank.
struct RankHistory {
  Series by_epoch{1};
  Series by_time{0.25};
  std::deque<CompactSample> recent;  // the last few taken in training

  /// The highest of `recent`, preferring those with workers: the others may have been taken
  /// between two sets of workers, or after the last.
  [[nodiscard]] const CompactSample& level() const;
};

class RankHistories {
 public:
  /// `has_stepped` says whether the job took a step since the sample before.
  void add(const Sample& sample, bool has_stepped);

  [[nodiscard]] const std::map<std::int64_t, RankHistory>& all() const { return all_; }

 private:
  std::map<std::int64_t, RankHistory> all_;
  bool has_stepped_ = false;  // since the last sample that listed ranks
};

}  // namespace lowtide
