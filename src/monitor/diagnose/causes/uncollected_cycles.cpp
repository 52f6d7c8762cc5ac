#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {

void find_uncollected_cycles(DiagnosisContext& context) {
  const Census* worst = nullptr;
  const Census* first = nullptr;
  Holder garbage;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.at_steps) {
      const Holder seen = census.holdings.garbage.value_or(Holder{});
      if (total_bytes(seen) <= total_bytes(garbage)) continue;
      garbage = seen;
      worst = &census;
      first = &history.at_steps.front();
    }
  }
  if (worst == nullptr) return;
  const Bytes bytes = total_bytes(garbage);
  const Bytes rise = worst->level - first->level;
  const bool has_graphs = garbage.graphs >= 8;  // which hold more than a census can see
  auto& growth =
      is_mostly_on_gpu(garbage) ? context.growths.gpu_allocated : context.growths.trainer;
  if (growth && (bytes >= rise / 5 || has_graphs) && growth->unclaimed >= growth->trend.rise / 5) {
    double share = static_cast<double>(bytes) / static_cast<double>(std::max(rise, bytes));
    if (share >= 0.5 || has_graphs) share = 1;
    context.claim(evidence::UncollectedCycles{}, *growth, growth->trend.rise * share, true);
  } else if (context.is_large(std::min(bytes, rise))) {
    context.add(evidence::UncollectedCycles{}, bytes, first->time, worst->time);
  } else {
    return;
  }
  Finding& finding = context.findings.back();
  finding.rank = worst->rank;
  finding.seen = {garbage, CensusTime::of(*worst)};
}

}  // namespace lowtide
