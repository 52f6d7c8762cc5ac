#pragma once

#include <cstdint>
#include <optional>

#include "base/token_bucket.h"
#include "base/units.h"

namespace lowtide {

/// Decides when a page scan is worth its cost. Routine scans follow a schedule. Corrective scans
/// follow drift: a change in the machine's memory that the estimate of the job's does not show.
class PageScanPlanner {
 public:
  struct Inputs {
    Seconds now = 0;
    bool at_epoch_end = false;
    Bytes rss = 0;       // summed over processes; the cost of a scan is proportional to it
    Bytes estimate = 0;  // of the job's total
    std::optional<Seconds> last_fork;
    Bytes uncertain = 0;              // inherited pages and shared memory; the rest is exact
    std::optional<Bytes> on_machine;  // anonymous and shared memory, each page counted once
    std::size_t process_count = 0;
  };

  /// If this returns true, the planner assumes that a scan starts.
  bool should_scan(const Inputs& inputs);

  /// `correction` is how far the scan moved the estimate; empty if the scan had to be discarded.
  void on_scan_finished(const Inputs& inputs, Seconds cost, std::optional<Bytes> correction);

  [[nodiscard]] bool has_drifted(const Inputs& inputs) const;

 private:
  enum class Kind : std::uint8_t { routine, corrective, many_forks };

  [[nodiscard]] Bytes drift(const Inputs& inputs) const;
  [[nodiscard]] bool is_many_forks_scan_due(const Inputs& inputs, Seconds cost) const;

  TokenBucket routine_budget_{0.001, 0.1};  // CPU seconds per second, and a burst
  TokenBucket corrective_budget_{0.002, 2};
  double cost_per_byte_ = 0.012 / GiB;
  Kind kind_ = Kind::routine;  // of the scan under way
  Seconds scan_start_ = 0;
  std::optional<Seconds> last_valid_scan_start_;
  std::optional<Seconds> last_scan_end_;
  Seconds next_many_forks_scan_ = 0;
  Seconds backoff_ = 0;               // between corrective scans; it grows while they find nothing
  std::optional<Bytes> outside_job_;  // the machine's memory that is not the job's
  std::optional<Bytes> outside_job_at_scan_start_;
};

}  // namespace lowtide
