#include "monitor/sampling/process_tree.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr Bytes rss_counter_error = 8 * MiB;  // the kernel batches RSS updates per CPU
constexpr Seconds fork_start_time = 5;
constexpr int max_launch_rank_attempts = 3;

void read_rank_and_command(TrackedProcess& process) {
  process.launch_rank = read_launch_rank(process.handle);
  process.is_fork_server = std::ranges::any_of(process.handle.command(), [](const auto& word) {
    return word.find("from multiprocessing.forkserver import main") != std::string::npos;
  });
}

void refresh_info(TrackedProcess& process) {
  const auto info = process.handle.info();
  const bool has_called_exec = info && !info->forked;
  if (has_called_exec && process.info.forked) {
    process.inherited = process.inherited_at_fork = process.copied = 0;
    process.file_counted_elsewhere = 0;
    process.memory.high_water = 0;
    process.peak_rss = {};
  }
  // An exec may bring a new environment, which cannot be read until the exec has finished.
  if (has_called_exec && !process.launch_rank &&
      process.launch_rank_attempts < max_launch_rank_attempts) {
    ++process.launch_rank_attempts;
    read_rank_and_command(process);
  }
  if (info) process.info = *info;
  process.inherited = std::min(process.inherited, process.memory.rss.anonymous);
}

/// Every change in a lumped RSS passes for anonymous until the next page scan.
MemorySplit split_like(MemorySplit scanned, Bytes total) {
  scanned.file = std::min(scanned.file, total);
  scanned.shared = std::min(scanned.shared, total - scanned.file);
  scanned.anonymous = total - scanned.file - scanned.shared;
  return scanned;
}

/// Rises with each page that is read from storage, or dirtied, through a mapping.
std::optional<Bytes> read_mapped_io(const Process& process) {
  const auto [transferred, stored] = process.io_bytes();
  return stored && transferred ? std::optional(*stored - *transferred) : std::nullopt;
}

/// How far a new high-water mark lies above every RSS reading; 0 if file pages may explain it.
Bytes missed_rise(const TrackedProcess& process, const ProcessMemory& fresh,
                  std::optional<Bytes> mapped_io) {
  if (!fresh.high_water || fresh.high_water <= process.memory.high_water) return 0;
  const Bytes rise = *fresh.high_water - std::max(process.peak_rss.total(), fresh.rss.total());
  Bytes file_pages = std::abs(process.peak_rss.file - fresh.rss.file);
  if (mapped_io && process.mapped_io) {
    file_pages = std::max(file_pages, *mapped_io - *process.mapped_io);
  }
  return rise < rss_counter_error || file_pages > rise / 4 ? 0 : rise;
}

TrackedProcess* find_parent(TrackedProcesses& processes, const TrackedProcess& process) {
  const auto parent = processes.find(process.info.parent);
  return parent == processes.end() ? nullptr : &parent->second;
}

/// For when no probe names a trainer: any parent of workers, or else each rank's largest process.
void guess_trainers(TrackedProcesses& processes) {
  std::set<std::optional<std::int64_t>> ranks_with_trainer;
  for (auto& [pid, process] : processes) {
    TrackedProcess* parent = find_parent(processes, process);
    if (parent != nullptr && parent->is_fork_server) parent = find_parent(processes, *parent);
    if (process.role == Role::worker && parent != nullptr && parent->role == Role::other) {
      parent->role = Role::trainer;
      ranks_with_trainer.insert(parent->rank);
    }
  }
  std::map<std::optional<std::int64_t>, TrackedProcess*> largest;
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

Bytes mapped_shared(const TrackedProcesses& processes) {
  Bytes total = 0;
  for (const auto& [pid, process] : processes) total += process.memory.rss.shared;
  return total;
}

const TrackedProcess* largest_process(const TrackedProcesses& processes) {
  const auto largest = std::ranges::max_element(
      processes, {}, [](const auto& entry) { return entry.second.own_anonymous(); });
  return largest == processes.end() ? nullptr : &largest->second;
}

std::optional<std::int64_t> read_launch_rank(const Process& process) {
  constexpr std::string_view prefix = "RANK=";
  std::optional<std::int64_t> rank;
  bool has_local_rank = false;  // cluster schedulers set RANK for the launcher itself, but not this
  for (const std::string_view variable : process.environment()) {
    if (variable.starts_with(prefix)) rank = parse_integer(variable.substr(prefix.size()));
    has_local_rank = has_local_rank || variable.starts_with("LOCAL_RANK=");
  }
  return has_local_rank && rank >= 0 && rank <= INT_MAX ? rank : std::nullopt;
}

ProcessTree::ProcessTree(const Process& first, std::optional<Pid> subreaper, std::set<Pid> excluded)
    : root_(first.root()), subreaper_(subreaper), excluded_(std::move(excluded)) {
  if (const auto info = first.info()) add(first, *info, 0);
}

// Listing all pids and reading only the new ones is cheaper than asking every thread for its
// children, and cannot skip a child.
void ProcessTree::discover(Seconds now) {
  // A worker names itself after its fork. On gVisor, status polls cost too much to see that soon.
  for (auto& [pid, process] : processes_) {
    const bool is_new_fork = process.info.forked && now < process.first_seen + fork_start_time;
    if (is_lumped_ && is_new_fork && process.role == Role::other) refresh_info(process);
  }
  auto pids = list_pids(root_);
  // A Job Object lists only the job, and may list a process that cannot be read yet.
  if (this_os == Os::windows && subreaper_) seen_pids_.clear();
  std::vector<Pid> new_pids;
  std::ranges::set_difference(pids, seen_pids_, std::back_inserter(new_pids));
  seen_pids_ = std::move(pids);

  std::map<Pid, ProcessInfo> candidates;
  for (const Pid pid : new_pids) {
    if (processes_.contains(pid) || excluded_.contains(pid)) continue;
    if (const auto info = Process(pid, root_).info()) candidates.emplace(pid, *info);
  }
  const auto add_if_descendant = [&](const auto& candidate) {
    const auto& [pid, info] = candidate;
    const bool belongs = processes_.contains(info.parent) || info.parent == subreaper_;
    if (belongs) add(Process(pid, root_), info, now);
    return belongs;
  };
  // Repeat, because a child can be listed before its parent once pids wrap around.
  while (std::erase_if(candidates, add_if_descendant) > 0) {
  }
  // Retry a process whose parent died during this call: by the next, it will have been adopted.
  std::erase_if(seen_pids_, [&](Pid pid) {
    const auto candidate = candidates.find(pid);
    if (candidate == candidates.end() || candidate->second.parent == 0) return false;
    const Pid parent = candidate->second.parent;
    return std::ranges::binary_search(new_pids, parent) && !candidates.contains(parent);
  });
}

void ProcessTree::add(const Process& handle, const ProcessInfo& info, Seconds now) {
  const auto count = processes_.size();
  if (count >= max_small_job_processes && !RssGauge::can_open_another(count)) {
    ran_out_of_descriptors_ = true;
    return;
  }
  RssGauge gauge(handle);
  const auto memory = handle.memory();
  if (info.is_zombie || !memory) return;
  is_lumped_ = memory->is_lumped;
  TrackedProcess process{handle, std::move(gauge), info, *memory, now};
  // An exec starts a new high-water mark, which may already hold a spike.
  if (!info.forked && now > 0) process.memory.high_water = 0;
  if (info.forked) {
    process.inherited = process.inherited_at_fork = estimate_inherited(process);
    process.file_counted_elsewhere = memory->rss.file;
    ++generation_;
  } else {
    read_rank_and_command(process);
  }
  processes_.emplace(handle.pid(), std::move(process));
}

/// Until a page scan says otherwise, a forked child is assumed to share as much as it could.
Bytes ProcessTree::estimate_inherited(const TrackedProcess& child) const {
  Bytes shareable = 0;
  for (const auto& [pid, other] : processes_) {
    if (pid == child.info.parent) {
      const auto now = other.gauge.read().value_or(RssGauge::Reading{});
      shareable = std::max({shareable, other.memory.rss.anonymous, now.anonymous});
    } else if (child.info.parent == subreaper_) {  // an orphan may have come from any process
      shareable = std::max(shareable, other.memory.rss.anonymous);
    } else if (other.info.parent == child.info.parent) {
      shareable = std::max(shareable, other.inherited);
    }
  }
  return std::min(child.memory.rss.anonymous, shareable);
}

TrackedProcesses ProcessTree::refresh_rss() {
  TrackedProcesses exited;
  for (auto next = processes_.begin(); next != processes_.end();) {
    const auto entry = next++;
    auto& [pid, process] = *entry;
    const auto reading = process.gauge.read();
    if (!reading) {
      hand_over_shared_pages(pid, process);
      std::erase(seen_pids_, pid);  // Windows may give it to the very next process
      exited.insert(processes_.extract(entry));
      continue;
    }
    MemorySplit& rss = process.memory.rss;
    if (is_lumped_) {
      rss = split_like(rss, reading->anonymous);
    } else if (std::abs(reading->file_and_shared - rss.shared - rss.file) > MiB) {
      if (const auto memory = process.handle.memory()) rss = memory->rss;
    } else {
      rss.anonymous = reading->anonymous;
    }
    if (rss.anonymous < process.inherited) refresh_info(process);  // it may have called exec
  }
  return exited;
}

/// Pages that counted for `exited` live on in its forked children, or in its fellow orphans, so
/// they now count for one of those.
void ProcessTree::hand_over_shared_pages(Pid pid, const TrackedProcess& exited) {
  const auto is_forked_orphan = [&](const TrackedProcess& process) {
    return process.info.forked && !processes_.contains(process.info.parent);
  };
  const auto heir = std::ranges::find_if(processes_, [&](const auto& entry) {
    const auto& [other_pid, other] = entry;
    return (other.info.forked && other.info.parent == pid) ||
           (other_pid != pid && is_forked_orphan(other) && is_forked_orphan(exited));
  });
  if (heir != processes_.end()) {
    heir->second.inherited = std::min(heir->second.inherited, exited.inherited);
  }
  if (heir != processes_.end() || exited.info.forked) ++generation_;
}

std::optional<Bytes> ProcessTree::refresh_status(std::optional<Pid> only) {
  std::optional<Bytes> spike;
  const auto [first, last] =
      only ? processes_.equal_range(*only) : std::pair(processes_.begin(), processes_.end());
  for (auto& [pid, process] : std::ranges::subrange(first, last)) {
    auto memory = process.handle.memory();
    if (!memory) continue;
    if (is_lumped_) memory->rss = split_like(process.memory.rss, memory->rss.total());
    refresh_info(process);
    const Bytes peak = process.peak_rss.total();
    const auto mapped_io = is_lumped_ ? std::nullopt : read_mapped_io(process.handle);
    const Bytes rise = missed_rise(process, *memory, mapped_io);
    if (rise > 0 && peak > 0 && may_have_freed(process, rise)) {
      const Bytes growth_since_peak = std::max<Bytes>(memory->rss.total() - peak, 0);
      spike = max_known(spike, process.job_total_at_peak + growth_since_peak + rise);
    }
    process.memory = *memory;
    process.inherited = std::min(process.inherited, memory->rss.anonymous);
    process.peak_rss = {};
    process.most_freed = 0;
    process.mapped_io = mapped_io;
  }
  return spike;
}

/// A spike in RAM ends by freeing its pages, but those of a mapped file stay in the page cache.
bool ProcessTree::may_have_freed(const TrackedProcess& process, Bytes spike) {
  count_freed_pages();
  return process.most_freed >= spike / 2;  // a count may have fallen in the middle of the freeing
}

void ProcessTree::count_freed_pages() {
  const auto before = std::exchange(freed_bytes_, read_freed_bytes(root_));
  const Bytes freed = before && freed_bytes_ ? *freed_bytes_ - *before : max_bytes;
  for (auto& [pid, process] : processes_) process.most_freed = std::max(process.most_freed, freed);
}

void ProcessTree::update_peaks(Bytes job_total) {
  for (auto& [pid, process] : processes_) {
    if (process.memory.rss.total() < process.peak_rss.total()) continue;
    process.peak_rss = process.memory.rss;
    process.job_total_at_peak = job_total;
  }
}

void ProcessTree::split_lumped_rss(const std::map<Pid, PageCounts>& page_counts) {
  Bytes file_pages = 0;  // the processes may all map the same, so only the most in one is certain
  for (const auto& [pid, pages] : page_counts) {
    if (!processes_.contains(pid)) continue;
    TrackedProcess& process = processes_.at(pid);
    process.memory.rss = split_like(pages.rss, process.memory.rss.total());
    process.anonymous_at_scan = pages.rss.anonymous;
    process.inherited = std::min(process.inherited, process.memory.rss.anonymous);
    process.file_counted_elsewhere = std::min(pages.rss.file, file_pages);
    file_pages = std::max(file_pages, pages.rss.file);
  }
}

void ProcessTree::calibrate(const std::map<Pid, PageCounts>& page_counts) {
  if (is_lumped_) {
    split_lumped_rss(page_counts);
    return;
  }
  Bytes counted_twice = 0;
  Bytes shared_by_forks = 0;
  const auto shared_by = [](const TrackedProcess& process, const PageCounts& pages) {
    return process.info.forked ? pages.rss.anonymous - pages.uss.anonymous : 0;
  };
  for (const auto& [pid, pages] : page_counts) {
    if (!processes_.contains(pid)) continue;
    counted_twice += pages.rss.anonymous - pages.pss.anonymous;
    shared_by_forks += shared_by(processes_.at(pid), pages);
  }
  // Below 1 when siblings share pages that their parent has since rewritten or freed.
  const double fraction = std::min(
      static_cast<double>(counted_twice) / static_cast<double>(std::max<Bytes>(shared_by_forks, 1)),
      1.0);
  for (const auto& [pid, pages] : page_counts) {
    if (!processes_.contains(pid)) continue;
    TrackedProcess& process = processes_.at(pid);
    const auto inherited = fraction * static_cast<double>(shared_by(process, pages));
    process.inherited = std::min(static_cast<Bytes>(inherited), process.memory.rss.anonymous);
    process.file_counted_elsewhere = pages.rss.file - pages.pss.file;
    const Bytes grown = std::max<Bytes>(pages.rss.anonymous - process.inherited_at_fork, 0);
    process.copied = std::max<Bytes>(pages.uss.anonymous - grown, 0);
  }
}

void ProcessTree::assign_roles(const JobProgress& progress) {
  for (auto& [pid, process] : processes_) {
    const ProbeMessage* probe = progress.message_of(pid);
    process.role = probe == nullptr ? Role::other : probe->role;
    TrackedProcess* parent = find_parent(processes_, process);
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
  if (!progress.has_seen_trainer()) guess_trainers(processes_);
}

std::vector<Pid> ProcessTree::ancestors_of(Pid pid) const {
  std::vector<Pid> ancestors;
  auto at = processes_.find(pid);
  while (at != processes_.end() && ancestors.size() < processes_.size()) {
    at = processes_.find(at->second.info.parent);
    if (at != processes_.end()) ancestors.push_back(at->first);
  }
  return ancestors;
}

}  // namespace lowtide
