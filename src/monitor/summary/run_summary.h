#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/summary/actions.h"
#include "monitor/summary/cells.h"
#include "monitor/summary/censuses.h"
#include "monitor/summary/ending_records.h"
#include "monitor/summary/file_use.h"
#include "monitor/summary/gpu/history.h"
#include "monitor/summary/gpu/spill.h"
#include "monitor/summary/inputs/large_inputs.h"
#include "monitor/summary/inputs/module_inputs.h"
#include "monitor/summary/peaks.h"
#include "monitor/summary/series.h"
#include "monitor/summary/timeline.h"

namespace lowtide {

struct Peak {
  Bytes bytes = 0;
  Seconds time = 0;
  Place place;
};

/// Which of the words "training", "epoch" and "validation" a report may use. The probe takes any
/// pass over a loader for an epoch or a validation, which is wrong in a job that never trains and
/// has marked neither.
struct Wording {
  bool trains = true;
  bool has_epochs = true;
  bool has_validations = true;
  bool is_notebook = false;
  Os os = Os::linux;
};

/// One rank's samples, each as if the job had only this rank.
struct RankHistory {
  Series by_epoch{1};
  Series by_time{0.25};
  std::deque<CompactSample> recent;  // the last few taken in training

  /// The highest of `recent`, preferring those with workers: the others may have been taken
  /// between two sets of workers, or after the last.
  [[nodiscard]] const CompactSample& level() const;
};

/// One start of the job in brief: all that is kept of it once --restart begins the next.
struct Attempt {
  std::string started;
  Ending ending;
  Seconds duration = 0;
  std::optional<Bytes> peak;
  std::optional<std::int64_t> steps;
  std::optional<Counts> counts;
  Actions actions;
  std::string rescue_folder;
  bool may_rescue = false;
  Os os = Os::linux;
};

/// What happened in a run, in bounded memory. The watcher and `lowtide report` build it from the
/// same records. All but `earlier_attempts`, `versions` and `notices` is of the last attempt.
struct RunSummary {
  /// Whenever `epochs()` would pass `max_epochs`, every second one is dropped.
  explicit RunSummary(std::size_t max_epochs) : max_epochs_(max_epochs) {}

  void add(const Record& record);

  [[nodiscard]] Seconds duration() const;

  /// The duration without the time that Python takes to shut down, which can be many seconds.
  [[nodiscard]] Seconds end_of_work() const;

  [[nodiscard]] std::int64_t count_of(const std::string& phase) const;

  /// Whether a backward was seen. Otherwise a report must not speak of training.
  [[nodiscard]] bool trains() const { return steps.value_or(0) > 0; }
  [[nodiscard]] Wording wording() const;

  /// Whether the job was OOM-killed, or was ended for passing --limit.
  [[nodiscard]] bool ran_out_of_ram() const;

  /// The same, or a rescue has begun, or the job has come within a tenth of its limit.
  [[nodiscard]] bool is_short_of_ram() const;

  /// The same, or a process has ended for lack of GPU memory.
  [[nodiscard]] bool is_short_of_memory() const { return is_short_of_ram() || gpu_oom; }

  /// The job's lowest limit, if that is one at which the kernel throttles and does not kill.
  [[nodiscard]] std::optional<Bytes> throttling_limit() const {
    const bool throttles = limit && limit->source == LimitSource::cgroup_high;
    return throttles ? std::optional(limit->bytes) : std::nullopt;
  }

  /// The total memory of the GPUs that the job uses.
  [[nodiscard]] std::optional<Bytes> gpu_capacity() const;

  /// A sample for each epoch that had a step, in order.
  [[nodiscard]] std::span<const CompactSample> epochs() const;

  [[nodiscard]] Attempt last_attempt() const;

  /// One entry for each kind of fix, summed over all attempts.
  [[nodiscard]] std::vector<Fix> all_fixes() const;

  Header header;
  Ending ending;  // `lost` until the recording says otherwise
  TextMap versions;
  std::vector<std::string> notices;
  std::vector<Attempt> earlier_attempts;
  std::optional<MemoryLimit> limit;
  std::optional<Peak> peak;
  std::optional<Bytes> swap_peak;
  std::optional<Bytes> commit_peak;
  std::optional<Bytes> file_peak;
  std::optional<Counts> counts;
  std::optional<std::int64_t> steps;
  std::optional<Sample> last_sample;       // taken while the job was alive
  std::map<Pid, ProcessSample> processes;  // the live ones, and the largest that have exited
  std::map<std::string, GpuSample> gpus;
  std::optional<ProbeMessage> gpu_oom;  // the first message that reported one
  GpuHistory gpu;
  GpuSpillTracker gpu_spill;
  Simulation simulation;  // of all processes, under `lowtide fit`
  Actions actions;
  Censuses censuses;
  std::optional<Inventory> inventory;  // the latest
  Cells cells;
  ModuleInputs inputs;
  TextMap source_lines;  // the code at each location
  EndingRecords ending_records;
  Peaks peaks;
  LargeInputs large_inputs;
  FileUse files;
  std::map<std::int64_t, RankHistory> ranks;

  Series by_epoch{1};
  Series by_time{0.25};
  Timeline timeline;
  Seconds start_up_end = 0;
  Seconds set_up_end = 0;  // the probe last saw an import, or a model being built, at start-up
  std::vector<Seconds> library_load_times;  // before the first step
  std::vector<Seconds> first_epoch_ends;    // two at most
  std::optional<Seconds> last_step;
  bool has_had_workers = false;

 private:
  void begin_attempt(const Header& next_header);
  void add_sample(const Sample& sample);
  void add_census(Census census);
  void add_height(const Height& height);
  void add_simulation(Pid pid, const Simulation& latest);
  void add_process(const ProcessSample& process);
  void track_progress(const Sample& sample);
  void track_ranks(const Sample& sample);
  void track_epoch(const Sample& sample);

  std::size_t max_epochs_;
  std::map<Pid, Simulation> simulations_;
  bool marks_validation_ = false;
  Bytes risen_in_work_ = 0;   // since `start_up_end`, outside set-up
  bool has_stepped_ = false;  // since the last sample that listed ranks
  Seconds last_exit_ = 0;     // of a Python process
  std::int64_t epoch_stride_ = 1;
  std::vector<CompactSample> epochs_;
};

}  // namespace lowtide
