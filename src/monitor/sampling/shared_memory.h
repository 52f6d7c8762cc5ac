#pragma once

#include <optional>

#include "monitor/sampling/process_tree.h"
#include "platform/process.h"

namespace lowtide {

/// Estimates the job's shared memory, counting each page once. Segments that are held open are
/// measured through their descriptors, and the rest by page scans. `on_machine` is always the
/// machine's total of shared memory, which is cheap to read at any moment.
class SharedMemory {
 public:
  /// Also sets each process's descriptor count. False if permission was denied for some process.
  bool scan_descriptors(TrackedProcesses& processes, std::optional<Bytes> on_machine);

  /// Call it at every tick.
  void update(const TrackedProcesses& processes, std::optional<Bytes> on_machine);

  void set_unheld(Bytes bytes) { unheld_ = bytes; }

  [[nodiscard]] Bytes estimate(const TrackedProcesses& processes,
                               std::optional<Bytes> on_machine) const;

  /// Whether descriptors should be scanned again.
  [[nodiscard]] bool is_stale(std::optional<Bytes> on_machine) const;

  [[nodiscard]] const SharedSegments& held() const { return segments_; }

 private:
  [[nodiscard]] Bytes change_since_scan(std::optional<Bytes> on_machine) const;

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
