#pragma once

#include <map>
#include <optional>

#include "base/token_bucket.h"
#include "monitor/sampling/process_tree.h"

namespace lowtide {

/// Corrects the job's anonymous memory where RSS is lumped, as on gVisor. There a process's figures
/// show no copy-on-write, and count 2 MiB for a page that is touched. But the machine is only the
/// sandbox, and its count is exact. So the job's total is that count, less the processes outside
/// the job.
class TotalBounds {
 public:
  /// Sets each process's `bounded` and `copied`. The tree must have just been refreshed.
  void apply(ProcessTree& tree, std::optional<Bytes> anonymous_on_machine, Seconds now);

 private:
  struct Range {
    Bytes least = 0;
    Bytes most = 0;
  };

  /// A process outside the job.
  struct Outsider {
    Process handle;
    RssGauge gauge;
    bool forked = false;
    MemorySplit scanned;
  };

  /// What the first reading showed that the outsiders' figures do not explain.
  struct Baseline {
    Bytes hidden = 0;  // of processes that are not listed: another container in the same sandbox
    Bytes overstated = 0;
  };

  void follow_outsiders(const ProcessTree& tree);
  void scan(Outsider& outsider, Seconds now);
  Range read_outsiders(Seconds now);

  std::map<Pid, Outsider> outsiders_;
  std::optional<Range> last_outside_;
  std::optional<Baseline> baseline_;
  TokenBucket scan_budget_{0.001, 0.5};  // CPU seconds per second, and a burst
};

}  // namespace lowtide
