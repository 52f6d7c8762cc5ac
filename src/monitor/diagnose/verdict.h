#pragma once

#include <optional>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/diagnose/node.h"
#include "monitor/diagnose/ranks.h"
#include "monitor/diagnose/trends/window.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

struct Verdict {
  std::optional<Window> window;   // what was judged; nothing if the run was too short
  std::vector<Finding> findings;  // the largest problem first
  std::vector<Rank> ranks;
  std::vector<Node> nodes;  // empty unless there are several

  [[nodiscard]] bool has_problem() const;
};

void sort_largest_first(std::vector<Finding>& findings);

Verdict diagnose_last_attempt(const RunSummary& summary);

/// Also with what only earlier attempts showed.
Verdict diagnose(const RunSummary& summary);

}  // namespace lowtide
