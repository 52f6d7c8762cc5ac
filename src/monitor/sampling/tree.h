#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "monitor/recording/records.h"
#include "platform/linux/footprint.h"
#include "platform/linux/process.h"

namespace lowtide {

/// One live process of the job.
struct Member {
  host::ResidentGauge gauge;
  host::Identity identity;
  Seconds born = 0;
  bool announced = false;  // the recording knows of it
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::optional<std::int64_t> launched_as;  // the rank in its environment
  int looks_for_rank = 0;
  bool is_launcher = false;  // it has had ranks for children
  bool is_fork_server = false;
  host::Status status;

  /// Anonymous bytes that it shares with a relative through fork, and that count for the relative.
  Bytes inherited = 0;
  /// What it had of those at first, and how much of that is now its alone.
  Bytes birthright = 0;
  Bytes copied = 0;
  /// File bytes of its RSS that count for others who map the same pages.
  Bytes file_elsewhere = 0;

  std::optional<std::int64_t> descriptors;
  std::optional<Bytes> gpu;
  std::optional<Bytes> transferred;

  /// The largest it was seen since its high-water mark was read, and the tree's total then.
  MemorySplit top;
  Bytes total_at_top = 0;

  [[nodiscard]] Bytes own_anonymous() const { return status.rss.anonymous - inherited; }
};

using Members = std::map<Pid, Member>;

/// Up to this many processes, reading them all is cheap enough whenever one of them asks.
inline constexpr std::size_t few_processes = 16;

/// Shared memory summed over RSS, so a page counts once for each process that maps it.
Bytes mapped_shared(const Members& members);

/// By anonymous memory. Null if there are none.
const Members::value_type* largest_of(const Members& members);

/// Follows a process and all its descendants by the kernel's cheap counters.
class Tree {
 public:
  /// Children of `adopter`, a subreaper, belong too, except for those in `outsiders`.
  Tree(fs::path root, Pid first, std::optional<Pid> adopter, std::set<Pid> outsiders);

  /// Looks for processes that started since the last call.
  void discover(Seconds now);

  /// Rereads every member's size, and returns those that have ended.
  Members refresh();

  /// Rereads names, parents and exact splits too. Returns the tree's total at the top of a spike
  /// that came and went between refreshes, if a high-water mark shows one.
  std::optional<Bytes> refresh_fully(std::optional<Pid> only = {});

  /// Remembers the tree's `total` at this moment, for judging high-water marks.
  void note_total(Bytes total);

  /// Corrects `inherited` and `file_elsewhere` from a reading of the page tables.
  void calibrate(const std::map<Pid, host::Footprint>& footprints);

  [[nodiscard]] Members& members() { return members_; }
  [[nodiscard]] const Members& members() const { return members_; }
  [[nodiscard]] std::vector<Pid> ancestors_of(Pid pid) const;

  /// Whether a process has gone unwatched, since each takes one of our descriptors.
  [[nodiscard]] bool has_overflowed() const { return has_overflowed_; }

  /// Changes when a process that may share pages comes or goes.
  [[nodiscard]] std::int64_t generation() const { return generation_; }

 private:
  void admit(Pid pid, const host::Identity& identity, Seconds now);
  [[nodiscard]] Bytes inheritance_of(const Member& child) const;
  void reread_identity(Pid pid, Member& member);
  void bequeath(Pid pid, const Member& leaving);

  fs::path root_;
  std::optional<Pid> adopter_;
  std::set<Pid> outsiders_;
  std::vector<int> listed_;  // every pid in /proc at the last look
  Members members_;
  std::int64_t generation_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace lowtide
