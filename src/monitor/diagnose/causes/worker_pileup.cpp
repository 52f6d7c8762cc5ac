#include <fmt/format.h>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr std::int64_t fewest_piled_up = 3;

std::optional<Bytes> memory_of_workers(const Row& row) {
  return row.usage.workers + row.usage.shared;
}

}  // namespace

void find_worker_pileup(DiagnosisContext& context) {
  const auto gains =
      context.gains(std::nullopt, [](const Holder& holder) { return holder.workers; });
  const auto count = context.window ? context.window->trend(&Row::worker_count) : std::nullopt;
  if (context.window && count && count->steady && count->rise >= fewest_piled_up) {
    const Window& window = *context.window;
    Growth growth{.window = window,
                  .trend = window.trend(memory_of_workers).value_or(Trend{}),
                  .measure = memory_of_workers,
                  .where = "the loader workers and their queues"};
    Finding& finding =
        growth.trend.rise > 0
            ? context.claim(growth, growth.trend.rise, "worker-pileup", true)
            : context.add("worker-pileup", 0, window.rows.front().time, window.rows.back().time);
    tell(finding, fmt::format("The workers multiply, from {} to {}.",
                              window.rows.front().worker_count, window.rows.back().worker_count));
  } else if (!gains.empty() && gains.front().lasts && gains.front().amount > fewest_piled_up &&
             !context.window) {
    const HolderGrowth& gain = gains.front();
    const Bytes bytes = context.summary.last ? context.summary.last->usage.workers : 0;
    context.add("worker-pileup", bytes, gain).summary = "The loader workers multiply.";
  } else {
    return;
  }

  for (auto* growth : {&context.growths.workers, &context.growths.shared}) {
    if (*growth) (*growth)->unclaimed = 0;
  }
  Finding& finding = context.findings.back();
  finding.severity = Severity::problem;  // processes and descriptors may run out before memory
  if (!gains.empty()) {
    const HolderGrowth& gain = gains.front();
    blame(finding, *gain.holder, *gain.top,
          fmt::format("kept {} alive {}", counted(gain.holder->workers, "worker"),
                      when_of(*gain.top)));
  }
  finding.remedy =
      "Drop each loader's iterator when you are done with it, or make one and reuse it.";
}

}  // namespace lowtide
