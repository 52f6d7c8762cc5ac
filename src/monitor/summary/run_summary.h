#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/summary/attempt.h"
#include "monitor/summary/censuses.h"
#include "monitor/summary/clues.h"
#include "monitor/summary/file_use.h"
#include "monitor/summary/peaks.h"
#include "monitor/summary/rank_histories.h"
#include "monitor/summary/row.h"
#include "monitor/summary/series.h"
#include "monitor/summary/timeline.h"

namespace lowtide {

struct Peak {
  Bytes bytes = 0;
  Seconds time = 0;
  Place place;
};

/// What a recording adds up to. The watcher and `lowtide report` fold the same records into one.
struct RunSummary {
  /// Past `most_epochs` rows, every second one is dropped.
  explicit RunSummary(std::size_t most_epochs) : most_epochs_(most_epochs) {}

  void add(const Record& record);

  [[nodiscard]] Seconds duration() const;
  [[nodiscard]] std::int64_t count_of(const std::string& phase) const;

  /// Whether the job has run out of memory, or come within a tenth of it.
  [[nodiscard]] bool is_short_of_memory() const;

  /// A row for each epoch that had a step, in order.
  [[nodiscard]] std::span<const Row> epochs() const;

  Header header;
  Ending ending;  // `lost` until the recording says otherwise
  TextMap versions;
  std::vector<std::string> notices;
  std::optional<Limit> limit;
  std::optional<Peak> peak;
  std::optional<Bytes> gpu_peak;
  std::optional<Bytes> swap_peak;
  std::optional<Bytes> file_peak;
  std::optional<Counts> counts;
  std::optional<std::int64_t> steps;
  std::optional<Sample> last;              // while the job still had memory
  std::map<Pid, ProcessSample> processes;  // the latest figures of the live and the largest
  std::map<std::string, GpuSample> gpus;
  std::optional<ProbeMessage> gpu_oom;  // the first that told of one
  std::vector<Attempt> earlier;         // all else is of the last attempt
  Actions actions;
  Censuses censuses;
  Clues clues;
  Peaks peaks;
  FileUse files;
  RankHistories ranks;

  Series by_epoch{1};
  Series by_time{0.25};
  Timeline timeline;
  Seconds start_up_end = 0;
  std::vector<Seconds> mappings;          // when libraries were mapped, while there were no steps
  std::vector<Seconds> first_epoch_ends;  // two at most
  std::optional<Seconds> last_step;

 private:
  void begin_attempt(const Header& first);
  void add_sample(const Sample& sample);
  void add_process(const ProcessSample& process);
  void note_progress(const Sample& sample);
  void note_epoch(const Sample& sample);

  std::size_t most_epochs_;
  bool has_had_workers_ = false;
  std::int64_t epoch_stride_ = 1;
  std::vector<Row> epochs_;
};

}  // namespace lowtide
