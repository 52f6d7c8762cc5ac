#pragma once

#include <map>
#include <optional>
#include <string>

#include "diagnose/account.h"
#include "diagnose/explanation.h"

namespace lowtide {

/// What is kept of one watcher's recording, for a report that covers several.
struct Node {
  static Node of(const Account& account);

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
