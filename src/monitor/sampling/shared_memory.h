#pragma once

#include <optional>

#include "monitor/sampling/tree.h"
#include "platform/linux/descriptors.h"

namespace lowtide {

/// Counts the tree's shared memory, each page once. Segments that are held open are measured
/// through their descriptors, and the rest by surveys of the page tables.
class SharedMemory {
 public:
  /// Also sets each member's descriptor count. False if some process could not be read.
  bool scan(const fs::path& root, Members& members, std::optional<Bytes> on_machine);

  /// Call it at every tick.
  void follow(const Members& members, std::optional<Bytes> on_machine);

  void set_unheld(Bytes bytes) { unheld_ = bytes; }

  /// `on_machine` is all shared memory on the machine, which is cheap to read at any moment.
  [[nodiscard]] Bytes estimate(const Members& members, std::optional<Bytes> on_machine) const;
  [[nodiscard]] bool is_stale(std::optional<Bytes> on_machine) const;

  [[nodiscard]] const host::Segments& held() const { return segments_; }

 private:
  [[nodiscard]] Bytes change(std::optional<Bytes> on_machine) const;

  host::Segments segments_;
  Bytes held_ = 0;
  Bytes unheld_ = 0;
  std::optional<Bytes> on_machine_at_scan_;

  /// Pages that appeared on the machine just as they did in the job, less all that went since. They
  /// count even after whoever made them has unmapped them or ended.
  Bytes created_ = 0;
  Bytes last_in_job_ = 0;
  std::optional<Bytes> last_on_machine_;
};

}  // namespace lowtide
