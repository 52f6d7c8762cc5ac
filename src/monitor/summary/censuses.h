#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The censuses of one process, oldest first.
struct CensusHistory {
  // The censuses that can be compared with each other: those at steps or at a worker's batches or,
  // until the process takes a step, those at peaks and in validations.
  std::vector<Census> at_steps;
  std::vector<Census> in_phases;  // in validations, saves and loads
  std::vector<Census> at_peaks;   // the last few at new heights, or at a failed allocation

  /// Whether `at_steps` were taken at steps, batches or the ends of epochs.
  bool has_steps = false;

  /// The last census at a step that was taken before `census`, or null.
  [[nodiscard]] const Census* step_before(const Census& census) const;

  /// The last census of any kind that was taken by `until`, or null.
  [[nodiscard]] const Census* latest(Seconds until = std::numeric_limits<Seconds>::max()) const;
};

/// A holder, with the census and the process that it was seen in.
struct HolderRef {
  const Holder* holder = nullptr;
  const Census* census = nullptr;
  const CensusHistory* history = nullptr;
};

/// The censuses of a run, in bounded memory.
class Censuses {
 public:
  void add(const Census& census);
  void add(const Height& height);

  /// Leaves a process's set-up out of `at_steps`, if it has taken no step.
  void restart_series(Pid pid);

  [[nodiscard]] const std::map<Pid, CensusHistory>& of_trainers() const { return trainers_; }
  [[nodiscard]] const std::map<Pid, CensusHistory>& of_workers() const { return workers_; }

  /// The last few dozen of each process, oldest first. No list is empty.
  [[nodiscard]] const std::map<Pid, std::vector<Height>>& heights() const { return heights_; }

  /// The holders in the trainers' censuses at `moment` or, if that is empty, in `at_steps` and
  /// `in_phases`. "step" stands for all of `at_steps`.
  [[nodiscard]] std::vector<HolderRef> holders(std::string_view moment = "") const;

 private:
  std::map<Pid, CensusHistory> trainers_;  // and every other process that is no loader's worker
  std::map<Pid, CensusHistory> workers_;
  std::map<Pid, std::vector<Height>> heights_;
};

/// A quantity that can be read off a holder, such as `&Holder::bytes`.
using HolderMetric = std::function<std::int64_t(const Holder&)>;

/// Private, shared and GPU memory.
inline Bytes total_bytes(const Holder& holder) {
  return holder.bytes + holder.shared + holder.device;
}

/// Autograd graphs. One that spans several steps also counts once for each step.
inline std::int64_t graph_count(const Holder& holder) {
  return holder.graphs + holder.graph_steps;
}

inline bool is_mostly_on_gpu(const Holder& holder) {
  return holder.device > holder.bytes;
}

/// The `metric` of the same holder in another census; 0 if `census` is null. Unnamed holders are
/// summed by kind.
std::int64_t value_in(const Census* census, const Holder& holder, const HolderMetric& metric);

}  // namespace lowtide
