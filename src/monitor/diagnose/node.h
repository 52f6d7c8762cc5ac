#pragma once

#include <map>
#include <optional>
#include <string>

#include "monitor/diagnose/explanation.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// What is kept of one watcher's recording, for a report that covers several.
struct Node {
  static Node of(const RunSummary& summary);

  std::string recording;  // its path within the run's folder
  Header header;
  Attempt last;
  std::size_t attempts = 1;
  std::optional<Limit> limit;
  std::map<std::string, GpuSample> gpus;
  std::optional<Explanation> explanation;
  bool is_shown = true;  // the report's tables and timeline are this node's
};

}  // namespace lowtide
