#include "monitor/sampling/roles.h"

#include <algorithm>
#include <map>
#include <set>

namespace lowtide {
namespace {

using OptionalRank = std::optional<std::int64_t>;

TrackedProcess* find_parent(TrackedProcesses& processes, const TrackedProcess& process) {
  const auto parent = processes.find(process.info.parent);
  return parent == processes.end() ? nullptr : &parent->second;
}

/// For when no probe names a trainer: any parent of workers, or else each rank's largest process.
void guess_trainers(TrackedProcesses& processes) {
  std::set<OptionalRank> ranks_with_trainer;
  for (auto& [pid, process] : processes) {
    TrackedProcess* parent = find_parent(processes, process);
    if (parent != nullptr && parent->is_fork_server) parent = find_parent(processes, *parent);
    if (process.role == Role::worker && parent != nullptr && parent->role == Role::other) {
      parent->role = Role::trainer;
      ranks_with_trainer.insert(parent->rank);
    }
  }
  std::map<OptionalRank, TrackedProcess*> largest;
  for (auto& [pid, process] : processes) {
    if (process.role != Role::other || process.is_launcher || process.is_fork_server) continue;
    TrackedProcess*& best = largest[process.rank];
    if (best == nullptr || process.own_anonymous() > best->own_anonymous()) best = &process;
  }
  // Beside ranks or a known trainer, a process without a rank is only a helper.
  if (largest.size() > 1 || !ranks_with_trainer.empty()) largest.erase(std::nullopt);
  for (const auto& [rank, process] : largest) {
    if (!ranks_with_trainer.contains(rank)) process->role = Role::trainer;
  }
}

}  // namespace

void assign_roles(TrackedProcesses& processes, const JobProgress& progress) {
  for (auto& [pid, process] : processes) {
    const ProbeMessage* probe = progress.message_of(pid);
    process.role = probe == nullptr ? Role::other : probe->role;
    TrackedProcess* parent = find_parent(processes, process);
    if (process.info.name == "pt_data_worker" ||
        (parent != nullptr && parent->role == Role::worker)) {
      process.role = Role::worker;
    }
    if (process.role == Role::trainer && probe->rank) {
      process.rank = probe->rank;
    } else if (process.launch_rank && process.role != Role::worker) {
      process.rank = process.launch_rank;
      if (parent != nullptr && !parent->rank) parent->is_launcher = true;
    } else if (parent != nullptr) {
      process.rank = parent->rank;
    }
  }
  if (!progress.has_seen_trainer()) guess_trainers(processes);
}

}  // namespace lowtide
