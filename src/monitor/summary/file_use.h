#pragma once

#include <map>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// Memory that the job's use of files has added. Start-up, which maps and reads hundreds of MiB of
/// libraries, is left out.
class FileUse {
 public:
  void add(const Sample& sample);
  void add(const ProcessSample& process);

  /// Counts everything mapped so far as libraries.
  void reset_mapped();

  /// Counts everything so far as start-up.
  void begin_training();

  /// An exiting process maps library pages to run their destructors, which must not count as data.
  void mark_exiting(Pid pid);

  Bytes page_cache = 0;   // the machine's, so other programs move it too
  Bytes mapped = 0;       // the most in one process's RSS; PSS would move with other users of torch
  Bytes transferred = 0;  // read or written by all processes

 private:
  struct Process {
    Bytes baseline = 0;  // of `mapped`
    Bytes mapped = 0;
    Bytes transferred = 0;
    bool is_exiting = false;
  };

  std::map<Pid, Process> processes_;
  std::optional<Bytes> min_page_cache_;
};

}  // namespace lowtide
