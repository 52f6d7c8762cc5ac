#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "monitor/sampling/process_tree.h"
#include "platform/process.h"

namespace lowtide {

/// One reading of every process's page tables, a process at a time so that ticks can go on.
class PageScan {
 public:
  PageScan(const ProcessTree& tree, SharedSegments held);

  /// Reads the next process, or for a few milliseconds of a large one. True once all are read.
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
  struct Reading {
    Pid pid = 0;
    PageCounts pages;
    std::optional<std::string> error;
    Seconds cpu_time = 0;
  };

  static Reading read(const PageCounter& counter, const Process& process);
  void add(const Reading& reading);

  std::int64_t generation_;
  Bytes mapped_shared_at_start_;
  std::shared_ptr<const PageCounter> counter_;
  std::vector<std::pair<Process, Bytes>> unread_;  // each with its RSS
  std::future<Reading> pending_;
  std::map<Pid, PageCounts> page_counts_;
  std::optional<std::string> error_;
  Seconds cpu_time_ = 0;
};

}  // namespace lowtide
