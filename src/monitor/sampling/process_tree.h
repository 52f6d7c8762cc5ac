#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/sampling/progress.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace lowtide {

/// One live process of the job, with its latest readings.
struct TrackedProcess {
  Process handle;
  RssGauge gauge;
  ProcessInfo info;
  ProcessMemory memory;
  Seconds first_seen = 0;
  bool is_recorded = false;

  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::optional<std::int64_t> launch_rank;  // from its environment
  int launch_rank_attempts = 0;
  bool is_launcher = false;     // it has started ranks
  bool is_fork_server = false;  // multiprocessing forks through it, by default from Python 3.14

  Bytes inherited = 0;          // anonymous pages shared through fork, and counted for a relative
  Bytes inherited_at_fork = 0;  // the first value of `inherited`
  Bytes copied = 0;             // inherited pages since copied on write
  Bytes file_counted_elsewhere = 0;  // file pages in its RSS that other processes' PSS covers

  // Only where RSS is lumped, as on gVisor; see TotalBounds.
  Bytes anonymous_at_scan = 0;
  Bytes bounded = 0;  // its part of the total, as of the last tick

  std::optional<std::int64_t> descriptors;
  std::optional<Bytes> gpu;
  ProcessIo io;

  /// The largest RSS seen since the high-water mark was last read, and the job's total then.
  MemorySplit peak_rss;
  Bytes job_total_at_peak = 0;

  /// The most that the machine has freed between two counts since then. `max_bytes` if unknown.
  Bytes most_freed = max_bytes;
  std::optional<Bytes> mapped_io;  // storage I/O that no call explains, as it stood then

  [[nodiscard]] Bytes uninherited() const { return memory.rss.anonymous - inherited; }
  [[nodiscard]] Bytes own_anonymous() const { return memory.is_lumped ? bounded : uninherited(); }

  /// False once this very process has exited, even if its pid has been reused.
  [[nodiscard]] bool is_alive() const { return gauge.read().has_value(); }
};

using TrackedProcesses = std::map<Pid, TrackedProcess>;

/// The end of one of the job's processes.
struct ProcessExit {
  Seconds time = 0;
  Victim process;
  Place place;
  std::optional<int> signal;  // 0 for a normal exit; empty if it was reaped before we looked
  std::optional<std::string> cgroup;
};

/// Up to this many processes, reading them all for every probe message is cheap enough.
inline constexpr std::size_t max_small_job_processes = 16;

/// Shared memory summed over RSS, so a page counts once for each process that maps it.
Bytes mapped_shared(const TrackedProcesses& processes);

/// By anonymous memory. Null if there are none.
const TrackedProcess* largest_process(const TrackedProcesses& processes);

/// The rank that a launcher such as torchrun gave the process.
std::optional<std::int64_t> read_launch_rank(const Process& process);

/// `systemd-run`, `cgexec` and the like move a job to another memory group after it has started.
/// If the largest process has left `group_name`, updates that name and returns `open(process)`.
template <typename Open>
auto reopen_if_group_changed(const TrackedProcesses& processes,
                             std::optional<std::string>& group_name, Open open)
    -> std::invoke_result_t<Open, const Process&> {
  const auto* largest = largest_process(processes);
  if (largest == nullptr) return std::nullopt;
  auto name = MemoryGroup::name_of(largest->handle);
  if (!name || name == group_name) return std::nullopt;
  auto opened = open(largest->handle);
  // Under cgroup v1, a process that is exiting appears to be in the root group.
  if (!opened || !largest->is_alive()) return std::nullopt;
  group_name = std::move(name);
  return opened;
}

/// Follows a process and all its descendants through the kernel's cheap counters.
class ProcessTree {
 public:
  /// Children of `subreaper`, which adopts the job's orphans, belong too, unless `excluded`.
  ProcessTree(const Process& first, std::optional<Pid> subreaper, std::set<Pid> excluded);

  /// Adds the processes that started since the last call.
  void discover(Seconds now);

  /// Rereads every RSS. Removes and returns the processes that have exited.
  TrackedProcesses refresh_rss();

  /// Rereads names, parents, exact RSS splits and high-water marks. If a mark shows a spike that
  /// fell between two readings, returns the job's total at the top of the spike.
  std::optional<Bytes> refresh_status(std::optional<Pid> only = {});

  /// Updates each `most_freed`. The more often, the less other work can pass for a spike's end.
  void count_freed_pages();

  /// Updates each `peak_rss`, against which the next high-water mark is judged.
  void update_peaks(Bytes job_total);

  /// Corrects `inherited`, `copied` and `file_counted_elsewhere` from a page scan.
  void calibrate(const std::map<Pid, PageCounts>& page_counts);

  /// Sets each process's role and rank, from its probe if it has one. Otherwise a worker is known
  /// by the name that torch gives it, and a trainer by having workers or by being the largest
  /// process of its rank. A process with no rank of its own gets its parent's.
  void assign_roles(const JobProgress& progress);

  [[nodiscard]] TrackedProcesses& processes() { return processes_; }
  [[nodiscard]] const TrackedProcesses& processes() const { return processes_; }
  [[nodiscard]] std::vector<Pid> ancestors_of(Pid pid) const;

  /// Every pid on the machine at the last `discover`.
  [[nodiscard]] const std::vector<Pid>& machine_pids() const { return seen_pids_; }

  /// See ProcessMemory. File and shared pages are then as the last page scan found them.
  [[nodiscard]] bool is_lumped() const { return is_lumped_; }

  /// Whether a process was left out because each one needs a descriptor, and they ran out.
  [[nodiscard]] bool ran_out_of_descriptors() const { return ran_out_of_descriptors_; }

  /// Changes when a process that may share pages starts or exits.
  [[nodiscard]] std::int64_t generation() const { return generation_; }

 private:
  void add(const Process& handle, const ProcessInfo& info, Seconds now);
  [[nodiscard]] Bytes estimate_inherited(const TrackedProcess& child) const;
  bool may_have_freed(const TrackedProcess& process, Bytes spike);
  void split_lumped_rss(const std::map<Pid, PageCounts>& page_counts);
  void hand_over_shared_pages(Pid pid, const TrackedProcess& exited);

  std::filesystem::path root_;
  std::optional<Pid> subreaper_;
  std::set<Pid> excluded_;
  std::vector<Pid> seen_pids_;
  TrackedProcesses processes_;
  std::optional<Bytes> freed_bytes_;  // at the last count
  std::int64_t generation_ = 0;
  bool ran_out_of_descriptors_ = false;
  bool is_lumped_ = false;
};

}  // namespace lowtide
