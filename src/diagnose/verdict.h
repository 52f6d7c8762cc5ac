#pragma once

#include <optional>
#include <vector>

#include "diagnose/account.h"
#include "diagnose/finding.h"
#include "diagnose/node.h"
#include "diagnose/ranks.h"
#include "diagnose/window.h"

namespace lowtide {

struct Verdict {
  std::optional<Window> window;   // what was judged; nothing if the run was too short
  std::vector<Finding> findings;  // the largest problem first
  std::vector<Rank> ranks;
  std::vector<Node> nodes;  // empty unless there are several

  [[nodiscard]] bool has_problem() const;
};

void sort_largest_first(std::vector<Finding>& findings);

Verdict diagnose_last_attempt(const Account& account);

/// Also with what only earlier attempts showed.
Verdict diagnose(const Account& account);

}  // namespace lowtide
