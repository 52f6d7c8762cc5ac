#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The censuses of one process, oldest first.
struct CensusHistory {
  std::vector<Census> at_steps;   // or at a worker's batches; comparable from one to the next
  std::vector<Census> in_phases;  // in validations, saves and loads

  /// The last of `at_steps` that was taken before `census`, or null.
  [[nodiscard]] const Census* step_before(const Census& census) const;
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

  [[nodiscard]] const std::map<Pid, CensusHistory>& of_trainers() const { return trainers_; }
  [[nodiscard]] const std::map<Pid, CensusHistory>& of_workers() const { return workers_; }

  /// The holders in the trainers' censuses at `moment` or, if that is empty, in all of them.
  [[nodiscard]] std::vector<HolderRef> holders(std::string_view moment = "") const;

 private:
  std::map<Pid, CensusHistory> trainers_;  // including processes that only save or load
  std::map<Pid, CensusHistory> workers_;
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
