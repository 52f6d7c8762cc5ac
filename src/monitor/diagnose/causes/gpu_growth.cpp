#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

bool has_garbage_on_gpu(const DiagnosisContext& context) {
  return std::ranges::any_of(context.summary.censuses.of_trainers(), [&](const auto& entry) {
    const auto& censuses = entry.second.at_steps;
    return !censuses.empty() &&
           context.is_large(censuses.back().holdings.garbage.value_or(Holder{}).device);
  });
}

}  // namespace

void find_gpu_growth(DiagnosisContext& context) {
  const auto& last = context.summary.last_sample;
  const bool is_allocated = last && last->gpu_allocated;
  auto& growth = is_allocated ? context.growths.gpu_allocated : context.growths.gpu;
  if (!growth) return;
  if (is_allocated && context.growths.gpu) context.growths.gpu->unclaimed = 0;

  auto holders = context.growing_holders(growth, &Holder::device);
  if (holders.empty() || holders.front().rise_over(growth->window) < growth->trend.rise / 4) {
    holders = context.growing_holders(growth, graph_count);  // a census cannot size a graph
  }
  if (holders.empty() && has_garbage_on_gpu(context)) return;  // that is uncollected-cycles

  Finding& finding =
      context.claim(evidence::GpuGrowth{is_allocated}, *growth, growth->unclaimed, is_allocated);
  if (!holders.empty()) set_holder(finding, holders.front());
}

}  // namespace lowtide
