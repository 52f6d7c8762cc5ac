#include "monitor/sampling/roles.h"

#include <algorithm>
#include <map>
#include <set>

namespace lowtide {
namespace {

using MaybeRank = std::optional<std::int64_t>;

Member* parent_in(Members& members, const Member& member) {
  const auto parent = members.find(member.identity.parent);
  return parent == members.end() ? nullptr : &parent->second;
}

/// With no word from a probe: whatever has workers, or else the largest process of each rank.
void guess_trainers(Members& members) {
  std::set<MaybeRank> trained;
  for (auto& [pid, member] : members) {
    Member* parent = parent_in(members, member);
    if (parent != nullptr && parent->is_fork_server) parent = parent_in(members, *parent);
    if (member.role == Role::worker && parent != nullptr && parent->role == Role::other) {
      parent->role = Role::trainer;
      trained.insert(parent->rank);
    }
  }
  std::map<MaybeRank, Member*> largest;
  for (auto& [pid, member] : members) {
    if (member.role != Role::other || member.is_launcher || member.is_fork_server) continue;
    Member*& best = largest[member.rank];
    if (best == nullptr || member.own_anonymous() > best->own_anonymous()) best = &member;
  }
  if (largest.size() > 1 || !trained.empty()) largest.erase(std::nullopt);  // helpers
  for (const auto& [rank, member] : largest) {
    if (!trained.contains(rank)) member->role = Role::trainer;
  }
}

}  // namespace

void assign_roles(Members& members, const Progress& progress) {
  for (auto& [pid, member] : members) {
    const auto said = progress.processes().find(pid);
    member.role = said == progress.processes().end() ? Role::other : said->second.role;
    Member* parent = parent_in(members, member);
    if (member.identity.name == "pt_data_worker" ||
        (parent != nullptr && parent->role == Role::worker)) {
      member.role = Role::worker;
    }
    if (member.role == Role::trainer && said->second.rank) {
      member.rank = said->second.rank;
    } else if (member.launched_as && member.role != Role::worker) {
      member.rank = member.launched_as;
      if (parent != nullptr && !parent->rank) parent->is_launcher = true;
    } else if (parent != nullptr) {
      member.rank = parent->rank;
    }
  }
  if (!progress.has_known_a_trainer()) guess_trainers(members);
}

}  // namespace lowtide
