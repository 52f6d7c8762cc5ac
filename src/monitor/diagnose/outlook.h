#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/summary/run_summary.h"

/// What the findings say of a job that is still running.
namespace lowtide {

/// Whether the job may still be importing libraries, which looks like growth.
bool is_importing(const RunSummary& summary);

struct Outlook {
  struct Rise {
    std::optional<Bytes> bytes_per_second;
    std::optional<Seconds> limit_time;  // when the limit would be reached, in the attempt's time

    [[nodiscard]] std::optional<Seconds> time_left(Seconds now) const;
  };

  static Outlook of(const RunSummary& summary, std::vector<Finding> findings);

  [[nodiscard]] std::int64_t problem_count() const;

  std::vector<Finding> findings;  // without the growth of imports
  Rise ram;
  Rise gpu;
};

/// Tells new findings from those that an earlier diagnosis had.
class KnownFindings {
 public:
  /// True if the finding is new, or was only a note before.
  bool add(const Finding& finding);

 private:
  std::set<std::tuple<Cause, bool, std::optional<std::string>, Severity>> known_;
};

}  // namespace lowtide
