#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "monitor/sampling/tree.h"
#include "platform/linux/footprint.h"

namespace lowtide {

/// One reading of every member's page tables, a process at a time so that sampling goes on between.
class Survey {
 public:
  Survey(fs::path root, const Tree& tree, host::Segments held);

  /// Reads the next process. True once all have been read.
  bool advance();

  /// Shares shift when a relative comes or goes, so readings from before and after don't add up.
  [[nodiscard]] bool is_consistent(const Tree& tree) const;

  [[nodiscard]] const std::map<Pid, host::Footprint>& footprints() const { return footprints_; }
  [[nodiscard]] Bytes unheld_shared(const Tree& tree) const;
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  [[nodiscard]] Seconds cost() const { return cost_; }

 private:
  fs::path root_;
  std::int64_t generation_;
  Bytes mapped_at_start_;
  host::Segments held_;
  std::set<dev_t> shared_devices_;
  std::vector<Pid> waiting_;
  std::map<Pid, host::Footprint> footprints_;
  std::optional<std::string> failure_;
  Seconds cost_ = 0;
};

}  // namespace lowtide
