#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

/// Whether the last deep censuses would have found a holder, had there been one.
bool has_looked_everywhere(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
    return std::ranges::any_of(entry.second.steady, [](const Census& census) {
      return census.holdings.deep && !census.holdings.cut_short;
    });
  });
}

bool has_looked_twice(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(),
                             [](const auto& entry) { return entry.second.steady.size() > 2; });
}

}  // namespace

void find_native_growth(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  if (!growth || !has_looked_twice(context.summary)) return;
  const double claimed = growth->trend.rise - growth->unclaimed;
  const double in_use = growth->rise_of(&Row::heap_used).value_or(0);
  const double native = std::min(in_use - claimed, growth->unclaimed);
  if (native < std::max(32.0 * MiB, 0.3 * growth->trend.rise)) return;

  // Python may hold it after all, through objects that do not tell their size.
  const auto opaque = context.gains(growth, [](const Holder& holder) { return holder.opaque; });
  if (!opaque.empty() && !context.has_named(*opaque.front().holder)) {
    const HolderGrowth& gain = opaque.front();
    Finding& finding = context.claim(*growth, native, "retained-objects", false);
    blame(finding, *gain.holder, *gain.top,
          fmt::format("held {} of an extension's types {}", counted(gain.holder->opaque, "object"),
                      when_of(*gain.top)));
    finding.remedy = "Clear it or bound it: each of those objects may own native memory.";
    return;
  }

  const bool is_certain = has_looked_everywhere(context.summary);
  Finding& finding =
      context.claim(*growth, claimed > 0 ? native : growth->unclaimed, "native-growth", is_certain);
  finding.summary += " A native library holds it: no Python object grows with it.";
  finding.evidence.push_back(fmt::format("The bytes that malloc has in use rise by {}.",
                                         growth->pace_of(growth->rate_of(in_use))));
  finding.remedy =
      "If the inputs' shapes vary, pad them to a few sizes: oneDNN and cuDNN cache something for "
      "each. `ONEDNN_PRIMITIVE_CACHE_CAPACITY` and `TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT` bound "
      "those caches. Otherwise rerun without each native library in turn.";
}

}  // namespace lowtide
