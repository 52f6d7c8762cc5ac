#include "monitor/diagnose/cluster.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

/// One that ran out is nearer than any that did not, whatever its own job held.
std::pair<bool, double> nearness_to_limit(const RunSummary& summary) {
  Bytes peak = summary.peak.value_or(Peak{}).bytes;
  for (const Attempt& attempt : summary.earlier) peak = std::max(peak, attempt.peak.value_or(0));
  const Bytes limit = std::max<Bytes>(summary.limit ? summary.limit->bytes : max_bytes, 1);
  return {summary.is_short_of_memory(), static_cast<double>(peak) / static_cast<double>(limit)};
}

/// What several nodes show is told once, with the figures of the node where it is largest.
std::vector<Finding> merge_alike(std::vector<Finding> findings) {
  sort_largest_first(findings);
  std::map<std::pair<std::string, std::optional<std::string>>, std::set<std::size_t>> shown_by;
  for (const Finding& one : findings)
    shown_by[{one.cause, one.holder}].insert(one.node.value_or(0));
  std::vector<Finding> merged;
  std::vector<std::vector<std::int64_t>> others;
  for (Finding& finding : findings) {
    const auto same = std::ranges::find_if(merged, [&](const Finding& kept) {
      return std::tie(kept.cause, kept.holder, kept.severity) ==
                 std::tie(finding.cause, finding.holder, finding.severity) &&
             kept.node != finding.node;
    });
    if (same == merged.end()) {
      merged.push_back(std::move(finding));
      others.emplace_back();
    } else {
      others[static_cast<std::size_t>(same - merged.begin())].push_back(
          static_cast<std::int64_t>(finding.node.value_or(0)));
    }
  }
  for (std::size_t at = 0; at < merged.size(); ++at) {
    Finding& finding = merged[at];
    if (others[at].empty()) {
      const bool is_alone = shown_by[{finding.cause, finding.holder}].size() == 1;
      if (is_alone) tell(finding, "No other node shows it.");
      continue;
    }
    tell(finding, fmt::format("That is on node {}; it shows on {} too.", finding.node.value_or(0),
                              numbered("node", others[at])));
    finding.node.reset();
    finding.rank.reset();
  }
  return merged;
}

/// Only rank 0 may save, so each count is the highest of any node.
void raise_counts(RunSummary& summary, const Attempt& other) {
  summary.steps = greater(summary.steps, other.steps);
  if (!other.counts) return;
  Counts counts = summary.counts.value_or(Counts{});
  for (const auto& [name, count] : *other.counts) counts[name] = std::max(counts[name], count);
  summary.counts = std::move(counts);
}

}  // namespace

void Cluster::add(RunSummary summary, std::string recording) {
  Member member{Node::of(summary), diagnose(summary)};
  member.node.recording = std::move(recording);
  member.node.is_shown = !nearest_ || nearness_to_limit(summary) > nearness_to_limit(*nearest_);
  if (member.node.is_shown) {
    for (Member& other : members_) other.node.is_shown = false;
    nearest_ = std::move(summary);
  }
  members_.push_back(std::move(member));
}

Overview Cluster::overview() && {
  if (!nearest_) throw std::logic_error("a run has at least one node");
  if (members_.size() == 1) return {std::move(*nearest_), std::move(members_.front().verdict)};

  std::ranges::sort(members_, {}, [](const Member& member) {
    const auto& ranks = member.verdict.ranks;
    return std::pair(ranks.empty() ? std::numeric_limits<std::int64_t>::max() : ranks[0].number,
                     member.node.recording);
  });
  Overview all{.summary = std::move(*nearest_)};
  for (auto& [node, verdict] : members_) {
    const std::size_t number = all.verdict.nodes.size();
    for (Finding& finding : verdict.findings) {
      finding.node = number;
      finding.is_elsewhere = !node.is_shown;
      all.verdict.findings.push_back(std::move(finding));
    }
    for (Rank& rank : verdict.ranks) {
      rank.node = number;
      all.verdict.ranks.push_back(std::move(rank));
    }
    if (node.is_shown) all.verdict.window = std::move(verdict.window);
    raise_counts(all.summary, node.last);
    all.verdict.nodes.push_back(std::move(node));
  }
  all.verdict.findings = merge_alike(std::move(all.verdict.findings));
  single_out(all.verdict.ranks, all.verdict.findings);
  return all;
}

}  // namespace lowtide
