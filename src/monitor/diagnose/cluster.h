#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/diagnosis.h"

namespace lowtide {

/// The summary of the node nearest its limit, with a diagnosis that covers all nodes.
struct ClusterDiagnosis {
  RunSummary summary;
  Diagnosis diagnosis;
};

/// Combines the nodes of one run. It holds only one summary, however many nodes there are.
class Cluster {
 public:
  void add(RunHistory history, std::string recording);

  /// Numbers the nodes by their lowest rank, as torchrun does. Needs at least one node.
  ClusterDiagnosis finish() &&;

 private:
  struct DiagnosedNode {
    Node node;
    Diagnosis diagnosis;
  };

  std::vector<DiagnosedNode> nodes_;
  std::optional<RunSummary> nearest_to_limit_;
};

}  // namespace lowtide
