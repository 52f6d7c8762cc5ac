#include "monitor/trials/comparison.h"

#include <algorithm>

namespace lowtide::trials {
namespace {

/// One of the runs may lack the census that names the holder, or the cause.
bool is_alike(const Finding& a, const Finding& b) {
  if (a.cause == b.cause) return !a.holder || !b.holder;
  return is_growth(a) && is_growth(b) && a.on_gpu == b.on_gpu &&
         (a.cause == "unexplained-growth" || b.cause == "unexplained-growth");
}

bool rules_out_growth(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  const auto& was = before.slope_on(device_of(finding));
  const auto& is = after.slope_on(device_of(finding));
  if (!is || (was && is->is_idle_beside(*was))) return false;
  if (!was || !is_growth(finding)) return true;
  // Growth that other findings explain is not this one's.
  const bool is_explained = std::ranges::any_of(after.findings, is_growth);
  return (is_explained ? 0 : is->rise) + is->error() < was->rise_over(*is) / 2;
}

bool could_have_shown(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  const bool is_cut_short = !after.has_succeeded() && after.epochs <= before.epochs &&
                            (after.epochs > 0 || after.duration <= before.duration);
  if (is_cut_short) return false;
  if (accumulates(finding)) return rules_out_growth(finding, before, after);
  for (const auto& [phase, high] : before.phases) {
    if (finding.cause == phase + "-spike") return after.phases.contains(phase);
  }
  return !after.phases.empty() || before.phases.empty();  // or it lacked the probe
}

}  // namespace

Comparison Comparison::of(const RunMetrics& before, const RunMetrics& after) {
  Comparison result{.added = after.findings};
  std::vector<Finding> unmatched = before.findings;
  for (const auto matches : {is_same, is_alike}) {
    std::erase_if(unmatched, [&](const Finding& old) {
      const auto later = std::ranges::find_if(
          result.added, [&](const Finding& finding) { return matches(old, finding); });
      if (later == result.added.end()) return false;
      result.remaining.push_back({old, *later});
      result.added.erase(later);
      return true;
    });
  }
  for (const Finding& finding : unmatched) {
    (could_have_shown(finding, before, after) ? result.gone : result.unproven).push_back(finding);
  }
  return result;
}

}  // namespace lowtide::trials
