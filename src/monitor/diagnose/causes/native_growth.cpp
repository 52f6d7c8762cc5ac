#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

/// Whether some census would have found a Python holder, had there been one.
bool has_complete_deep_census(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
    return std::ranges::any_of(entry.second.at_steps, [](const Census& census) {
      return census.holdings.deep && !census.holdings.timed_out;
    });
  });
}

bool has_enough_censuses(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(),
                             [](const auto& entry) { return entry.second.at_steps.size() > 2; });
}

}  // namespace

void find_native_growth(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  if (!growth || !has_enough_censuses(context.summary)) return;
  const double claimed = growth->trend.rise - growth->unclaimed;
  const double in_use = growth->rise_of(&CompactSample::heap_used).value_or(0);
  const double native = std::min(in_use - claimed, growth->unclaimed);
  if (native < std::max(32.0 * MiB, 0.3 * growth->trend.rise)) return;

  // Python may hold the memory after all, through objects that do not report their size.
  const auto holders = context.growing_holders(growth, &Holder::opaque);
  if (!holders.empty() && !context.has_named(*holders.front().holder)) {
    set_holder(context.claim(evidence::RetainedOpaqueObjects{}, *growth, native, false),
               holders.front());
    return;
  }
  context.claim(evidence::NativeGrowth{growth->rate_of(in_use)}, *growth,
                claimed > 0 ? native : growth->unclaimed,
                has_complete_deep_census(context.summary));
}

}  // namespace lowtide
