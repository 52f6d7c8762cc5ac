#pragma once

#include <map>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// What the job's use of files has added since start-up, which maps and reads hundreds of MiB.
class FileUse {
 public:
  void add(const Sample& sample);
  void add(const ProcessSample& process);

  /// All that was mapped until now is libraries.
  void note_libraries();

  /// All until now was start-up.
  void begin_training();

  /// What the process maps from now on, it maps to run its libraries' destructors.
  void retire(Pid pid);

  Bytes page_cache = 0;   // the machine's, so other programs move it too
  Bytes mapped = 0;       // in one process's RSS; its PSS would move with other users of torch
  Bytes transferred = 0;  // by all of them

 private:
  struct Process {
    Bytes mapped_at_first = 0;
    Bytes mapped = 0;
    Bytes transferred = 0;
    bool is_exiting = false;
  };

  std::map<Pid, Process> processes_;
  std::optional<Bytes> least_cache_;
};

}  // namespace lowtide
