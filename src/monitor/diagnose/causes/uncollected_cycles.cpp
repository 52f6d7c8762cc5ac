#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {

void find_uncollected_cycles(DiagnosisContext& context) {
  const Census* worst = nullptr;
  const Census* first = nullptr;
  Holder garbage;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.steady) {
      const Holder seen = census.holdings.garbage.value_or(Holder{});
      if (figures::anywhere(seen) <= figures::anywhere(garbage)) continue;
      garbage = seen;
      worst = &census;
      first = &history.steady.front();
    }
  }
  if (worst == nullptr) return;
  const Bytes bytes = figures::anywhere(garbage);
  const Bytes climbed = worst->level - first->level;
  auto& growth =
      is_mostly_on_gpu(garbage) ? context.growths.gpu_allocated : context.growths.trainer;
  // A graph in the garbage holds more than can be seen.
  const bool explains_it = bytes >= climbed / 5 || garbage.graphs >= 8;
  if (growth && explains_it && growth->unclaimed >= growth->trend.rise / 5) {
    const double share = static_cast<double>(bytes) / static_cast<double>(std::max(climbed, bytes));
    const bool takes_all = share >= 0.5 || garbage.graphs >= 8;
    context.claim(*growth, growth->trend.rise * (takes_all ? 1 : share), "uncollected-cycles",
                  true);
  } else if (context.is_large(std::min(bytes, climbed))) {
    context.add("uncollected-cycles", bytes, first->time, worst->time).summary =
        "Memory climbs until Python's collector runs.";
  } else {
    return;
  }

  Finding& finding = context.findings.back();
  finding.rank = worst->rank;
  finding.summary +=
      fmt::format(" {} was garbage {}, kept by reference cycles{}.", format_size(bytes),
                  when_of(*worst), garbage.kind ? " among " + *garbage.kind : "");
  finding.evidence.push_back(
      fmt::format("No variable reaches it. It has {}.", counted(garbage.tensors, "tensor")));
  finding.remedy =
      "Break the cycle, with a `weakref` or by clearing the reference back, or call `gc.collect()` "
      "once an epoch.";
  finding.remedy += context.summary.header.fix
                        ? " `--fix` collects only as often as it can afford, and never in a forked "
                          "process or while the job has the collector off."
                        : " `--fix` collects it with no change to the job.";
}

}  // namespace lowtide
