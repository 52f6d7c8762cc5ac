#pragma once

#include <set>
#include <string>
#include <vector>

#include "monitor/diagnose/verdict.h"

namespace lowtide {

/// Decides which findings are worth interrupting a running job's output for. No I/O.
class Warner {
 public:
  /// Those that threaten the limit, also did at the last look, and have not been returned before.
  std::vector<Finding> look(const RunSummary& summary, const Verdict& verdict);

 private:
  std::set<std::string> suspected_;
  std::set<std::string> told_of_ram_;
  std::set<std::string> told_of_gpu_;
};

}  // namespace lowtide
