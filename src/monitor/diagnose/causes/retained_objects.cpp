#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr double least_holder_growth = 16.0 * MiB;
constexpr std::size_t most_holders_named = 3;

void blame_keeper(Finding& finding, const HolderGrowth& gain) {
  const Holder& holder = *gain.holder;
  const auto in_tensors = holder.tensors > 0 ? " in " + counted(holder.tensors, "tensor") : "";
  blame(finding, holder, *gain.top,
        fmt::format("held {}{} {}", format_size(holder.bytes), in_tensors, when_of(*gain.top)));
  finding.remedy =
      "Keep less there: clear it, bound it, or store numbers rather than whole tensors, arrays or "
      "figures.";
}

/// Ranks have the same holders, and make one finding. A graph's tensors are retained-graph's.
std::vector<std::vector<HolderGrowth>> by_holder(const std::vector<HolderGrowth>& gains) {
  std::vector<std::vector<HolderGrowth>> groups;
  for (const HolderGrowth& gain : gains) {
    if (gain.holder->graphs > gain.holder->tensors / 4) continue;
    auto group = std::ranges::find(groups, gain.holder->path,
                                   [](const auto& known) { return known.front().holder->path; });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(gain);
  }
  if (groups.size() > most_holders_named) groups.resize(most_holders_named);
  return groups;
}

}  // namespace

void find_retained_objects(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  for (const auto& ranks : by_holder(context.gains(growth, figures::bytes))) {
    double bytes = 0;
    for (const HolderGrowth& gain : ranks) {
      bytes += growth ? gain.over(growth->window)
                      : static_cast<double>(std::min(gain.amount, gain.rise()));
    }
    const HolderGrowth& gain = ranks.front();
    if (context.has_named(*gain.holder)) continue;
    if (growth && std::min(bytes, growth->unclaimed) >= least_holder_growth) {
      if (!gain.holder->path && !growth->is_mostly_unclaimed()) continue;
      blame_keeper(context.claim(*growth, bytes, "retained-objects", true), gain);
    } else if (!growth && context.is_large(static_cast<Bytes>(bytes))) {
      blame_keeper(context.add("retained-objects", static_cast<Bytes>(bytes), gain), gain);
    } else {
      continue;
    }
    if (ranks.size() > 1) context.findings.back().rank.reset();
  }
}

}  // namespace lowtide
