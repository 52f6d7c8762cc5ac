#include "monitor/diagnose/causes/holder_claims.h"

#include <algorithm>

namespace lowtide {
namespace {

/// `bytes` may be more than the census saw, as for graphs, or for the same holder in many workers.
std::optional<double> rise_to_bound(const Holder& holder, double bytes) {
  if (!holder.max_items || holder.items.value_or(0) == 0) return std::nullopt;
  const auto items = static_cast<double>(holder.items.value_or(1));
  const double each = std::max(bytes, static_cast<double>(total_bytes(holder))) / items;
  return each * std::max(static_cast<double>(*holder.max_items) - items, 0.0);
}

}  // namespace

Finding& claim_for_holder(DiagnosisContext& context, evidence::OfCause evidence, Growth& growth,
                          double bytes, const Holder& holder, const Census& census) {
  const auto of_region = growth.max_further_rise;
  if (const auto rise = rise_to_bound(holder, bytes)) growth.max_further_rise = rise;
  Finding& finding = context.claim(std::move(evidence), growth, bytes, true);
  growth.max_further_rise = of_region;
  set_holder(finding, holder, census);
  excuse_if_bounded(context, finding);
  return finding;
}

Finding& claim_for_holder(DiagnosisContext& context, evidence::OfCause evidence, Growth& growth,
                          double bytes, const HolderGrowth& grown) {
  return claim_for_holder(context, std::move(evidence), growth, bytes, *grown.holder, *grown.peak);
}

void excuse_if_bounded(const DiagnosisContext& context, Finding& finding) {
  if (!finding.seen || finding.time_to_limit) return;
  const Holder& holder = finding.seen->holder;
  // A bound is no excuse for kept graphs, nor for a half-empty cache, whose bound is often only the
  // library's default.
  const bool is_far_from_full = holder.items.value_or(0) < holder.max_items.value_or(0) / 2;
  if (!holder.max_items || holder.graphs > 0 || (holder.keeper && is_far_from_full)) return;
  finding.severity = context.problem_if_short_of_memory();
}

}  // namespace lowtide
