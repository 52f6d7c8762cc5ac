#include "monitor/diagnose/cluster.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

namespace lowtide {
namespace {

/// A node that ran short is nearer than any that did not, however little its own job held.
std::pair<bool, double> nearness_to_limit(const RunSummary& summary) {
  Bytes peak = summary.peak.value_or(Peak{}).bytes;
  for (const Attempt& attempt : summary.earlier_attempts) {
    peak = std::max(peak, attempt.peak.value_or(0));
  }
  const Bytes limit = std::max<Bytes>(summary.limit ? summary.limit->bytes : max_bytes, 1);
  return {summary.is_short_of_memory(), static_cast<double>(peak) / static_cast<double>(limit)};
}

/// A finding that several nodes show is kept once, from the node where it is largest.
std::vector<Finding> merge_across_nodes(std::vector<Finding> findings) {
  sort_largest_first(findings);
  std::map<std::pair<Cause, std::optional<std::string>>, std::set<std::size_t>> shown_by;
  std::vector<Finding> merged;
  for (Finding& finding : findings) {
    const std::size_t node = finding.node.value_or(0);
    shown_by[{finding.cause, finding.holder}].insert(node);
    const auto same = std::ranges::find_if(merged, [&](const Finding& kept) {
      return std::tie(kept.cause, kept.holder, kept.severity) ==
                 std::tie(finding.cause, finding.holder, finding.severity) &&
             kept.node != node;
    });
    if (same == merged.end()) {
      merged.push_back(std::move(finding));
      continue;
    }
    if (!same->node_spread) same->node_spread = NodeSpread{.node = same->node.value_or(0)};
    same->node_spread->others.push_back(static_cast<std::int64_t>(node));
  }
  for (Finding& finding : merged) {
    if (finding.node_spread) {
      finding.node.reset();
      finding.rank.reset();
    } else if (shown_by[{finding.cause, finding.holder}].size() == 1) {
      finding.node_spread = NodeSpread{.node = finding.node.value_or(0)};
    }
  }
  return merged;
}

/// Often only rank 0 saves, so each count is the highest of any node.
void raise_counts(RunSummary& summary, const Attempt& other) {
  summary.steps = max_known(summary.steps, other.steps);
  if (!other.counts) return;
  Counts counts = summary.counts.value_or(Counts{});
  for (const auto& [name, count] : *other.counts) counts[name] = std::max(counts[name], count);
  summary.counts = std::move(counts);
}

}  // namespace

void Cluster::add(RunHistory history, std::string recording) {
  DiagnosedNode added{Node::of(history.summary), diagnose(history)};
  added.node.recording = std::move(recording);
  added.node.is_shown = !nearest_to_limit_ ||
                        nearness_to_limit(history.summary) > nearness_to_limit(*nearest_to_limit_);
  if (added.node.is_shown) {
    for (DiagnosedNode& other : nodes_) other.node.is_shown = false;
    nearest_to_limit_ = std::move(history.summary);
  }
  nodes_.push_back(std::move(added));
}

ClusterDiagnosis Cluster::finish() && {
  if (!nearest_to_limit_) throw std::logic_error("a run has at least one node");
  RunSummary summary = std::move(*nearest_to_limit_);
  if (nodes_.size() == 1) return {std::move(summary), std::move(nodes_.front().diagnosis)};

  std::ranges::sort(nodes_, {}, [](const DiagnosedNode& one) {
    const auto& ranks = one.diagnosis.ranks;
    return std::pair(ranks.empty() ? std::numeric_limits<std::int64_t>::max() : ranks[0].number,
                     one.node.recording);
  });
  Diagnosis all;
  for (auto& [node, diagnosis] : nodes_) {
    const std::size_t number = all.nodes.size();
    for (Finding& finding : diagnosis.findings) {
      finding.node = number;
      finding.is_from_other_node = !node.is_shown;
      all.findings.push_back(std::move(finding));
    }
    for (Rank& rank : diagnosis.ranks) {
      rank.node = number;
      all.ranks.push_back(rank);
    }
    if (node.is_shown) all.window = std::move(diagnosis.window);
    raise_counts(summary, node.last_attempt);
    all.nodes.push_back(std::move(node));
  }
  all.findings = merge_across_nodes(std::move(all.findings));
  mark_outliers(all.ranks, all.findings);
  return {std::move(summary), std::move(all)};
}

}  // namespace lowtide
