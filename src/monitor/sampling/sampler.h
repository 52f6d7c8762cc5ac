#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/token_bucket.h"
#include "monitor/policy/near_oom.h"
#include "monitor/sampling/gpu_sampler.h"
#include "monitor/sampling/machine_and_limits.h"
#include "monitor/sampling/page_scan.h"
#include "monitor/sampling/page_scan_planner.h"
#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/progress.h"
#include "monitor/sampling/run_log.h"
#include "monitor/sampling/sample_totals.h"
#include "monitor/sampling/shared_memory.h"
#include "monitor/sampling/total_bounds.h"

namespace lowtide {

/// Measures the job at three speeds, each within its own share of a core. A tick reads one counter
/// per process, a status poll reads the other counters, the limits and the GPUs, and a page scan
/// reads page tables.
class Sampler {
 public:
  /// `user_limit` is the value of --limit.
  Sampler(ProcessTree tree, const Process& job, std::optional<Bytes> user_limit, RunLog& run_log);

  /// Does whatever is due, and returns the time until more is due.
  Seconds advance();

  /// Applies a probe's message, and samples the moment that it marks. False if the sender is not
  /// part of the job.
  bool handle_message(ProbeMessage message);

  /// Reads one counter of each process, regardless of the ticks' budget.
  void tick();

  /// Looks for new processes and takes a tick, regardless of the budgets.
  void refresh();

  /// Makes the total exact, whatever that costs.
  void scan_pages_now();

  void finish();

  /// The processes that have exited since the last call.
  std::vector<ProcessExit> take_exits() { return std::exchange(exits_, {}); }
  [[nodiscard]] bool has_exits() const { return !exits_.empty(); }

  /// Describes the process as having exited at this moment, whether or not it has.
  [[nodiscard]] ProcessExit exit_of(const TrackedProcess& process) const;

  [[nodiscard]] bool is_scanning_pages() const { return page_scan_.has_value(); }
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] Bytes highest_total() const { return highest_total_; }
  [[nodiscard]] const ProcessTree& tree() const { return tree_; }
  [[nodiscard]] const JobProgress& progress() const { return progress_; }
  [[nodiscard]] const MachineAndLimits& machine_and_limits() const { return machine_and_limits_; }

 private:
  void poll_status();
  void record_snapshot(const std::map<Pid, PageCounts>& page_counts = {});
  void discover_processes();
  void scan_descriptors();
  void read_high_water_marks(std::optional<Pid> only = {});
  void apply_total_bounds();
  void update_peak(Bytes total);

  void start_page_scan_if_due(bool at_epoch_end);
  void start_page_scan();
  void advance_page_scan();
  [[nodiscard]] PageScanPlanner::Inputs planner_inputs(bool at_epoch_end) const;

  Sample take_sample();
  bool is_near_oom(Seconds now);
  void submit(Sample sample, Recorder::Reason reason);
  void correct_pending_samples(const Usage& before, const Usage& after);
  void flush_pending_samples();

  void record_gpu_account(const ProbeMessage& message, GpuAccount account);
  void record_message(ProbeMessage message);
  void apply_message(const ProbeMessage& message, bool reads_all);
  void sample_mark(const ProbeMessage& message, bool has_read_all);

  RunLog& run_log_;
  ProcessTree tree_;
  MachineAndLimits machine_and_limits_;
  SharedMemory shared_memory_;
  TotalBounds total_bounds_;
  JobProgress progress_;
  GpuSampler gpus_;
  Place place_;
  NearOom near_oom_;
  std::vector<ProcessExit> exits_;

  PageScanPlanner planner_;
  std::optional<PageScan> page_scan_;
  bool has_pss_ = false;
  std::vector<std::pair<Sample, Recorder::Reason>> pending_samples_;

  Bytes highest_total_ = 0;
  Bytes peak_ = 0;  // since the last sample
  Place peak_place_;
  std::optional<Bytes> recent_gpu_peak_;  // reserved by torch, since the last sample
  std::optional<Bytes> allocator_peak_;   // the same, for the whole attempt
  std::optional<std::int64_t> newest_pid_;

  // Each budget is a rate in CPU seconds per second, and a burst.
  TokenBucket tick_budget_{0.004, 0.05};
  TokenBucket memory_jump_budget_{0.001, 0.1};
  TokenBucket status_poll_budget_{0.001, 0.05};
  TokenBucket limits_budget_{0.001, 0.05};
  TokenBucket message_budget_{0.003, 0.5};
  TokenBucket discovery_budget_{0.001, 0.1};
  TokenBucket descriptor_budget_{0.001, 0.1};
  TokenBucket freed_pages_budget_{0.0005, 0.02};
  Seconds near_oom_until_ = 0;  // no tick is skipped before this time
  Seconds next_tick_ = 0;
  Seconds next_status_poll_ = 0;
  Seconds next_sample_ = 0;
  Seconds next_snapshot_ = 0;
};

}  // namespace lowtide
