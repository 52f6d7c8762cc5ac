#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/run_log.h"
#include "platform/page_counts.h"

namespace lowtide {

/// One reading of every process's page tables, a process at a time so that ticks can go on.
class PageScan {
 public:
  PageScan(const ProcessTree& tree, SharedSegments held);

  /// Reads the next process. True once all have been read.
  bool advance();

  /// False after a fork or an exit: PSS shifts then, so earlier and later readings don't add up.
  [[nodiscard]] bool is_consistent(const ProcessTree& tree) const {
    return generation_ == tree.generation();
  }

  [[nodiscard]] const std::map<Pid, PageCounts>& page_counts() const { return page_counts_; }
  [[nodiscard]] Bytes unheld_shared(const ProcessTree& tree) const;
  [[nodiscard]] const std::optional<std::string>& error() const { return error_; }
  [[nodiscard]] Seconds cpu_time() const { return cpu_time_; }

 private:
  std::int64_t generation_;
  Bytes mapped_shared_at_start_;
  std::optional<PageCounter> counter_;
  std::vector<Process> unread_;
  std::map<Pid, PageCounts> page_counts_;
  std::optional<std::string> error_;
  Seconds cpu_time_ = 0;
};

/// Samples taken during a page scan wait here for its correction, so that the job need not wait.
class PendingSamples {
 public:
  explicit PendingSamples(RunLog& run_log) : run_log_(run_log) {}

  /// Flushes uncorrected if the samples have become too many or too old.
  void add(Sample sample, Recorder::Reason reason);

  /// Shifts each sample by as much as the page scan shifted the estimate.
  void correct(const Usage& before, const Usage& after, std::optional<Bytes> copied);

  void flush();

 private:
  RunLog& run_log_;
  std::vector<std::pair<Sample, Recorder::Reason>> samples_;
};

}  // namespace lowtide
