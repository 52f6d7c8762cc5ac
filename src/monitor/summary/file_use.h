#pragma once

#include <map>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// The most memory that the job's use of files has added. Start-up, which maps and reads hundreds
/// of MiB of libraries, is left out.
class FileUse {
 public:
  void add(const Sample& sample);
  void add(const ProcessSample& process);

  /// Counts everything mapped so far as libraries.
  void reset_mapped();

  /// Counts everything so far as start-up.
  void begin_training();

  /// Counts what the process has read or mapped by its next sample as libraries.
  void mark_importing(Pid pid);

  /// An exiting process maps library pages to run their destructors, which must not count as data.
  void mark_exiting(Pid pid);

  Bytes page_cache = 0;   // the machine's, so other programs move it too
  Bytes mapped = 0;       // the most in one process's RSS; PSS would move with other users of torch
  Bytes transferred = 0;  // to and from files, by all processes

 private:
  struct Process {
    Bytes baseline = 0;  // of `mapped`
    Bytes mapped = 0;
    Bytes transferred = 0;
    Bytes stored = 0;
    bool has_imported = false;  // since its last sample
    bool is_exiting = false;
  };

  std::map<Pid, Process> processes_;
  std::optional<Bytes> min_page_cache_;
};

}  // namespace lowtide
