#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr double min_holder_growth = 16.0 * MiB;
constexpr std::size_t max_holders_named = 3;

/// The same holder on several ranks makes one finding.
std::vector<std::vector<HolderGrowth>> group_by_path(const std::vector<HolderGrowth>& holders) {
  std::vector<std::vector<HolderGrowth>> groups;
  for (const HolderGrowth& grown : holders) {
    if (grown.holder->graphs > grown.holder->tensors / 4) continue;  // that is retained-graph
    auto group = std::ranges::find(groups, grown.holder->path,
                                   [](const auto& known) { return known.front().holder->path; });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(grown);
  }
  if (groups.size() > max_holders_named) groups.resize(max_holders_named);
  return groups;
}

}  // namespace

void find_retained_objects(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  for (const auto& on_ranks : group_by_path(context.growing_holders(growth, &Holder::bytes))) {
    const HolderGrowth& largest = on_ranks.front();
    if (context.has_named(*largest.holder)) continue;
    double bytes = 0;
    for (const HolderGrowth& grown : on_ranks) {
      bytes += growth ? grown.rise_over(growth->window)
                      : static_cast<double>(std::min(grown.amount, grown.process_rise()));
    }
    if (growth && std::min(bytes, growth->unclaimed) >= min_holder_growth) {
      if (!largest.holder->path && !growth->is_mostly_unclaimed()) continue;
      context.claim(evidence::RetainedObjects{}, *growth, bytes, true);
    } else if (!growth && context.is_large(static_cast<Bytes>(bytes))) {
      context.add(evidence::RetainedObjects{}, static_cast<Bytes>(bytes), largest);
    } else {
      continue;
    }
    set_holder(context.findings.back(), largest);
    if (on_ranks.size() > 1) context.findings.back().rank.reset();
  }
}

}  // namespace lowtide
