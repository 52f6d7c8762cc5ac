#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The censuses of one process, oldest first.
struct CensusHistory {
  std::vector<Census> steady;   // at steps, or at a worker's batches: alike from one to the next
  std::vector<Census> passing;  // in validations, saves and loads

  /// The last steady census before `census`, if any.
  [[nodiscard]] const Census* before(const Census& census) const;
};

/// A holder in one census.
struct Sighting {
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

  /// Of the trainers' holders, at one kind of moment or at any.
  [[nodiscard]] std::vector<Sighting> sightings(std::string_view moment = "") const;

 private:
  std::map<Pid, CensusHistory> trainers_;  // and of what only saves or loads
  std::map<Pid, CensusHistory> workers_;
};

}  // namespace lowtide
