#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/explanation.h"
#include "monitor/diagnose/finding.h"
#include "monitor/diagnose/ranks.h"
#include "monitor/diagnose/trends/window.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// What records are fed into. A summary forgets the details of an attempt when the next begins, so
/// this diagnoses each attempt just before that.
struct RunHistory {
  explicit RunHistory(std::size_t max_epochs) : summary(max_epochs) {}

  void add(const Record& record);

  RunSummary summary;
  std::vector<std::vector<Finding>> earlier_findings;  // for each of `summary.earlier_attempts`
};

/// What is kept of one node's recording, for a report that covers several.
struct Node {
  static Node of(const RunSummary& summary);

  std::string recording;  // its path within the run's folder
  Header header;
  Attempt last_attempt;
  std::size_t attempts = 1;
  std::optional<MemoryLimit> limit;
  std::map<std::string, GpuSample> gpus;
  std::optional<Explanation> explanation;
  bool is_shown = true;  // the report's tables and timeline are this node's
};

struct Diagnosis {
  std::optional<Window> window;   // that was judged; nothing if the run was too short
  std::vector<Finding> findings;  // the largest problem first
  std::vector<Rank> ranks;
  std::vector<Node> nodes;  // empty unless there are several

  [[nodiscard]] bool has_problem() const;
};

/// Covers all attempts, and compares the ranks.
Diagnosis diagnose(const RunHistory& history);

/// Sets only `window` and `findings`.
Diagnosis diagnose_last_attempt(const RunSummary& summary);

void sort_largest_first(std::vector<Finding>& findings);

}  // namespace lowtide
