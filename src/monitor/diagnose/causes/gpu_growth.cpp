#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {

void find_gpu_growth(DiagnosisContext& context) {
  const auto& last = context.summary.last;
  const bool knows_allocator = last && last->gpu_allocated;
  auto& growth = knows_allocator ? context.growths.gpu_allocated : context.growths.gpu;
  if (!growth) return;
  if (knows_allocator && context.growths.gpu) context.growths.gpu->unclaimed = 0;

  const auto on_device = context.gains(growth, [](const Holder& holder) { return holder.device; });
  const auto graphs = context.gains(growth, figures::graphs);
  const bool is_in_sight =
      !on_device.empty() && on_device.front().over(growth->window) >= growth->trend.rise / 4;
  const auto& gains = is_in_sight ? on_device : graphs;
  const bool is_garbage =
      std::ranges::any_of(context.summary.censuses.of_trainers(), [&](const auto& entry) {
        const auto& steady = entry.second.steady;
        return !steady.empty() &&
               context.is_large(steady.back().holdings.garbage.value_or(Holder{}).device);
      });
  if (gains.empty() && is_garbage) return;

  Finding& finding = context.claim(*growth, growth->unclaimed, "gpu-growth", knows_allocator);
  finding.evidence.emplace_back(
      knows_allocator
          ? "These are the bytes that live tensors have allocated."
          : "This is the driver's count, which includes what torch has merely reserved.");
  finding.remedy =
      "Keep `.item()` or `.detach().cpu()` of what each step leaves, not the device tensor.";
  if (gains.empty()) return;
  const HolderGrowth& gain = gains.front();
  const Holder& holder = *gain.holder;
  blame(finding, holder, *gain.top,
        fmt::format("held {} on the device{} {}", format_size(holder.device),
                    holder.graphs > 0 ? ", and autograd graphs," : "", when_of(*gain.top)));
}

}  // namespace lowtide
