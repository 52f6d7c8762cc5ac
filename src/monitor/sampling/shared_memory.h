#pragma once

#include <optional>

#include "monitor/sampling/process_tree.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace lowtide {

/// Estimates the job's shared memory, counting each page once. Segments that are held open are
/// measured through their descriptors, and the rest by page scans. The machine's total of shared
/// memory, which is cheap to read, shows what has changed in between.
class SharedMemory {
 public:
  SharedMemory(TrackedProcesses& processes, const MachineMemory& machine)
      : processes_(processes), on_machine_(machine.shared) {}

  /// Also sets each process's descriptor count. False if permission was denied for some process.
  bool scan_descriptors();

  /// Call it at every tick.
  void update();

  void set_unheld(Bytes bytes) { unheld_ = bytes; }

  [[nodiscard]] Bytes estimate() const;

  /// Whether descriptors should be scanned again.
  [[nodiscard]] bool is_stale() const;

  [[nodiscard]] const SharedSegments& held() const { return segments_; }

 private:
  [[nodiscard]] Bytes change_since_scan() const;

  TrackedProcesses& processes_;
  const std::optional<Bytes>& on_machine_;
  SharedSegments segments_;
  Bytes held_ = 0;    // the sum of `segments_`
  Bytes unheld_ = 0;  // mapped, but not held open
  std::optional<Bytes> on_machine_at_scan_;

  /// Growth that showed in the job and on the machine at the same tick, less all that the machine
  /// has freed since. It covers pages that outlive their mappings, or the process that made them.
  Bytes created_ = 0;
  Bytes last_in_job_ = 0;
  std::optional<Bytes> last_on_machine_;
};

}  // namespace lowtide
