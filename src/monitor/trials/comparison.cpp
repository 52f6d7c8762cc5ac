#include "monitor/trials/comparison.h"

#include <algorithm>

namespace lowtide::trials {
namespace {

/// A looser match than is_same(): one run may lack the census that names the holder or the cause.
bool is_similar(const Finding& a, const Finding& b) {
  if (a.cause == b.cause) return !a.holder || !b.holder;
  return is_growth(a) && is_growth(b) && a.on_gpu == b.on_gpu &&
         (a.cause == Cause::unexplained_growth || b.cause == Cause::unexplained_growth);
}

bool rules_out_growth(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  const auto& old_slope = before.slope_on(device_of(finding));
  const auto& new_slope = after.slope_on(device_of(finding));
  if (!new_slope || (old_slope && new_slope->is_idle_beside(*old_slope))) return false;
  if (!old_slope || !is_growth(finding)) return true;
  // Growth that other findings explain does not belong to this finding.
  const bool is_explained = std::ranges::any_of(after.findings, is_growth);
  return (is_explained ? 0 : new_slope->rise) + new_slope->error() <
         old_slope->rise_over(*new_slope) / 2;
}

bool could_have_shown(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  const bool is_cut_short = !after.has_succeeded() && after.epochs <= before.epochs &&
                            (after.epochs > 0 || after.duration <= before.duration);
  if (is_cut_short) return false;
  if (accumulates(finding)) return rules_out_growth(finding, before, after);
  for (const auto& [phase, peak] : before.phases) {
    if (name_of(finding.cause) == phase + "-spike") return after.phases.contains(phase);
  }
  return !after.phases.empty() || before.phases.empty();  // a run without the probe has no phases
}

}  // namespace

Comparison Comparison::of(const RunMetrics& before, const RunMetrics& after) {
  Comparison result{.added = after.findings};
  std::vector<Finding> unmatched = before.findings;
  for (const auto matches : {is_same, is_similar}) {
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
