#include "monitor/sampling/tree.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <ranges>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr Bytes counter_slack = 8 * MiB;  // the kernel batches RSS updates per CPU

/// Some descriptors are kept for the files that are opened anew at each reading.
bool has_descriptor_for_more_than(std::size_t members) {
  constexpr std::size_t kept = 32;
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) != 0 || members + kept < limit.rlim_cur;
}

void read_launch(const fs::path& root, Pid pid, Member& member) {
  member.launched_as = host::read_rank(root, pid);
  member.is_fork_server = host::is_fork_server(root, pid);
}

/// How far the process rose above every reading of it, if that was not file pages.
Bytes unseen_rise(const Member& member, const host::Status& fresh) {
  if (!fresh.high_water || fresh.high_water <= member.status.high_water) return 0;
  const Bytes rise = *fresh.high_water - std::max(member.top.total(), fresh.rss.total());
  const bool file_pages_moved = std::abs(member.top.file - fresh.rss.file) > rise / 4;
  return rise < counter_slack || file_pages_moved ? 0 : rise;
}

}  // namespace

const Members::value_type* largest_of(const Members& members) {
  const auto largest = std::ranges::max_element(
      members, {}, [](const auto& entry) { return entry.second.own_anonymous(); });
  return largest == members.end() ? nullptr : &*largest;
}

Bytes mapped_shared(const Members& members) {
  Bytes total = 0;
  for (const auto& [pid, member] : members) total += member.status.rss.shared;
  return total;
}

Tree::Tree(fs::path root, Pid first, std::optional<Pid> adopter, std::set<Pid> outsiders)
    : root_(std::move(root)), adopter_(adopter), outsiders_(std::move(outsiders)) {
  if (const auto identity = host::read_identity(root_, first)) admit(first, *identity, 0);
}

// Listing /proc and reading only the new entries is cheaper than the `children` files, of which
// there is one per thread, and it cannot skip a child.
void Tree::discover(Seconds now) {
  auto listed = numbered_entries(root_ / "proc");
  if (!listed) throw SystemError("cannot list /proc", errno);
  std::vector<int> fresh;
  std::ranges::set_difference(*listed, listed_, std::back_inserter(fresh));
  listed_ = std::move(*listed);

  std::map<Pid, host::Identity> candidates;
  for (const Pid pid : fresh) {
    if (members_.contains(pid) || outsiders_.contains(pid)) continue;
    if (const auto identity = host::read_identity(root_, pid)) candidates.emplace(pid, *identity);
  }
  const auto admitted = [&](const auto& candidate) {
    const auto& [pid, identity] = candidate;
    const bool belongs = members_.contains(identity.parent) || identity.parent == adopter_;
    if (belongs) admit(pid, identity, now);
    return belongs;
  };
  // Once pids wrap around, a child can be listed before its parent.
  while (std::erase_if(candidates, admitted) > 0) {
  }
  // One whose parent died while we looked has been adopted by the next look.
  std::erase_if(listed_, [&](Pid pid) {
    const auto candidate = candidates.find(pid);
    if (candidate == candidates.end() || candidate->second.parent == 0) return false;
    const Pid parent = candidate->second.parent;
    return std::ranges::binary_search(fresh, parent) && !candidates.contains(parent);
  });
}

void Tree::admit(Pid pid, const host::Identity& identity, Seconds now) {
  if (members_.size() >= few_processes && !has_descriptor_for_more_than(members_.size())) {
    has_overflowed_ = true;
    return;
  }
  host::ResidentGauge gauge(root_, pid);
  const auto status = host::read_status(root_, pid);
  if (identity.dead || !status) return;
  Member member{.gauge = std::move(gauge), .identity = identity, .born = now, .status = *status};
  // A new image has its own high-water mark, which may already hold a spike.
  if (!identity.forked && now > 0) member.status.high_water = 0;
  member.inherited = member.birthright = inheritance_of(member);
  if (identity.forked) {
    member.file_elsewhere = status->rss.file;
    ++generation_;
  } else {
    read_launch(root_, pid, member);
  }
  members_.emplace(pid, std::move(member));
}

/// Until the page tables are read, a forked child is taken to share all that it could.
Bytes Tree::inheritance_of(const Member& child) const {
  if (!child.identity.forked) return 0;
  Bytes source = 0;
  for (const auto& [pid, other] : members_) {
    if (pid == child.identity.parent) {
      const auto now = other.gauge.read().value_or(host::Resident{});
      source = std::max({source, other.status.rss.anonymous, now.anonymous});
    } else if (child.identity.parent == adopter_) {  // an orphan: its kin could be anyone
      source = std::max(source, other.status.rss.anonymous);
    } else if (other.identity.parent == child.identity.parent) {
      source = std::max(source, other.inherited);
    }
  }
  return std::min(child.status.rss.anonymous, source);
}

Members Tree::refresh() {
  Members ended;
  for (auto next = members_.begin(); next != members_.end();) {
    const auto entry = next++;
    auto& [pid, member] = *entry;
    const auto resident = member.gauge.read();
    if (!resident) {
      bequeath(pid, member);
      ended.insert(members_.extract(entry));
      continue;
    }
    MemorySplit& rss = member.status.rss;
    if (std::abs(resident->backed - rss.shared - rss.file) > MiB) {
      if (const auto status = host::read_status(root_, pid)) rss = status->rss;
    } else {
      rss.anonymous = resident->anonymous;
    }
    if (rss.anonymous < member.inherited) reread_identity(pid, member);
  }
  return ended;
}

void Tree::reread_identity(Pid pid, Member& member) {
  const auto identity = host::read_identity(root_, pid);
  if (identity && !identity->forked && member.identity.forked) {
    member.inherited = member.birthright = member.copied = 0;
    member.file_elsewhere = 0;
    member.status.high_water = 0;
    member.top = {};
  }
  // An exec may bring a new environment, which cannot be read until the exec is through.
  if (identity && !identity->forked && !member.launched_as && member.looks_for_rank < 3) {
    ++member.looks_for_rank;
    read_launch(root_, pid, member);
  }
  if (identity) member.identity = *identity;
  member.inherited = std::min(member.inherited, member.status.rss.anonymous);
}

/// Pages that counted for `leaving` live on in its forked children, or in its fellow orphans, so
/// one of them takes them over.
void Tree::bequeath(Pid pid, const Member& leaving) {
  const auto is_forked_orphan = [&](const Member& member) {
    return member.identity.forked && !members_.contains(member.identity.parent);
  };
  const auto heir = std::ranges::find_if(members_, [&](const auto& entry) {
    const auto& [other_pid, other] = entry;
    return (other.identity.forked && other.identity.parent == pid) ||
           (other_pid != pid && is_forked_orphan(other) && is_forked_orphan(leaving));
  });
  if (heir != members_.end()) {
    heir->second.inherited = std::min(heir->second.inherited, leaving.inherited);
  }
  if (heir != members_.end() || leaving.identity.forked) ++generation_;
}

std::optional<Bytes> Tree::refresh_fully(std::optional<Pid> only) {
  std::optional<Bytes> spike;
  const auto [first, last] =
      only ? members_.equal_range(*only) : std::pair(members_.begin(), members_.end());
  for (auto& [pid, member] : std::ranges::subrange(first, last)) {
    const auto status = host::read_status(root_, pid);
    if (!status) continue;
    reread_identity(pid, member);
    if (const Bytes rise = unseen_rise(member, *status); rise > 0 && member.top.total() > 0) {
      const Bytes seen_since = std::max<Bytes>(status->rss.total() - member.top.total(), 0);
      spike = greater(spike, member.total_at_top + seen_since + rise);
    }
    member.status = *status;
    member.inherited = std::min(member.inherited, status->rss.anonymous);
    member.top = {};
  }
  return spike;
}

void Tree::note_total(Bytes total) {
  for (auto& [pid, member] : members_) {
    if (member.status.rss.total() < member.top.total()) continue;
    member.top = member.status.rss;
    member.total_at_top = total;
  }
}

void Tree::calibrate(const std::map<Pid, host::Footprint>& footprints) {
  Bytes counted_twice = 0;
  Bytes shared_by_forks = 0;
  const auto shared_by = [](const Member& member, const host::Footprint& footprint) {
    return member.identity.forked ? footprint.rss.anonymous - footprint.uss.anonymous : 0;
  };
  for (const auto& [pid, footprint] : footprints) {
    if (!members_.contains(pid)) continue;
    counted_twice += footprint.rss.anonymous - footprint.pss.anonymous;
    shared_by_forks += shared_by(members_.at(pid), footprint);
  }
  // Below 1 when siblings share pages that their parent has since rewritten or freed.
  const double share = std::min(
      static_cast<double>(counted_twice) / static_cast<double>(std::max<Bytes>(shared_by_forks, 1)),
      1.0);
  for (auto& [pid, member] : members_) {
    const auto found = footprints.find(pid);
    if (found == footprints.end()) continue;
    const host::Footprint& footprint = found->second;
    const auto inherited = share * static_cast<double>(shared_by(member, footprint));
    member.inherited = std::min(static_cast<Bytes>(inherited), member.status.rss.anonymous);
    member.file_elsewhere = footprint.rss.file - footprint.pss.file;
    const Bytes grown = std::max<Bytes>(footprint.rss.anonymous - member.birthright, 0);
    member.copied = std::max<Bytes>(footprint.uss.anonymous - grown, 0);
  }
}

std::vector<Pid> Tree::ancestors_of(Pid pid) const {
  std::vector<Pid> ancestors;
  for (auto at = members_.find(pid); at != members_.end() && ancestors.size() < members_.size();) {
    at = members_.find(at->second.identity.parent);
    if (at != members_.end()) ancestors.push_back(at->first);
  }
  return ancestors;
}

}  // namespace lowtide
