#include "watch/roles.h"

#include <algorithm>

namespace lowtide {

void assign_roles(Members& members, const Progress& progress) {
  const auto parent_of = [&](const Member& member) {
    const auto parent = members.find(member.identity.parent);
    return parent == members.end() ? nullptr : &parent->second;
  };

  for (auto& [pid, member] : members) {
    const auto said = progress.processes().find(pid);
    member.role = said == progress.processes().end() ? Role::other : said->second.role;
    const Member* parent = parent_of(member);
    if (member.identity.name == "pt_data_worker" ||
        (parent != nullptr && parent->role == Role::worker)) {
      member.role = Role::worker;
    }
  }
  if (progress.has_known_a_trainer()) return;

  for (auto& [pid, member] : members) {
    Member* parent = parent_of(member);
    if (member.role == Role::worker && parent != nullptr && parent->role == Role::other) {
      parent->role = Role::trainer;
    }
  }
  const auto is_trainer = [](const auto& entry) { return entry.second.role == Role::trainer; };
  if (std::ranges::any_of(members, is_trainer)) return;

  const auto largest = std::ranges::max_element(members, {}, [](const auto& entry) {
    return entry.second.role == Role::other ? entry.second.own_anonymous() : -1;
  });
  if (largest != members.end() && largest->second.role == Role::other) {
    largest->second.role = Role::trainer;
  }
}

}  // namespace lowtide
