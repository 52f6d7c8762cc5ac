#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/verdict.h"

namespace lowtide {

/// The account of the node nearest its limit, with a verdict that covers all.
struct Overview {
  RunSummary summary;
  Verdict verdict;
};

/// Puts the nodes of one run together. Only one account is held, however many nodes there are.
class Cluster {
 public:
  void add(RunSummary summary, std::string recording);

  /// Nodes are numbered by their lowest rank, as torchrun numbers them. Needs at least one.
  Overview overview() &&;

 private:
  struct Member {
    Node node;
    Verdict verdict;
  };

  std::vector<Member> members_;
  std::optional<RunSummary> nearest_;
};

}  // namespace lowtide
