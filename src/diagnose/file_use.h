#pragma once

#include <map>
#include <optional>

#include "recording/records.h"

namespace lowtide {

/// What the job's use of files has added since start-up, which maps and reads hundreds of MiB.
class FileUse {
 public:
  void add(const Sample& sample);
  void add(const ProcessSample& process);

  /// All until now was start-up.
  void begin();

  Bytes page_cache = 0;   // the machine's, so other programs move it too
  Bytes mapped = 0;       // in one process's RSS; its PSS would move with other users of torch
  Bytes transferred = 0;  // by all of them

 private:
  struct Process {
    Bytes mapped_at_first = 0;
    Bytes mapped = 0;
    Bytes transferred = 0;
  };

  std::map<pid_t, Process> processes_;
  std::optional<Bytes> least_cache_;
};

}  // namespace lowtide
