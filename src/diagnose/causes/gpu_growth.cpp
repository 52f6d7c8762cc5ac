#include <fmt/format.h>

#include <algorithm>

#include "diagnose/causes/causes.h"
#include "diagnose/wording.h"

namespace lowtide {

void find_gpu_growth(Case& found) {
  const auto& last = found.account.last;
  const bool knows_allocator = last && last->gpu_allocated;
  auto& growth = knows_allocator ? found.growths.gpu_allocated : found.growths.gpu;
  if (!growth) return;
  if (knows_allocator && found.growths.gpu) found.growths.gpu->unclaimed = 0;

  const auto on_device = found.gains(growth, [](const Holder& holder) { return holder.device; });
  const auto graphs = found.gains(growth, figures::graphs);
  const bool is_in_sight =
      !on_device.empty() && on_device.front().over(growth->window) >= growth->trend.rise / 4;
  const auto& gains = is_in_sight ? on_device : graphs;
  const bool is_garbage =
      std::ranges::any_of(found.account.censuses.of_trainers(), [&](const auto& entry) {
        const auto& steady = entry.second.steady;
        return !steady.empty() &&
               found.is_large(steady.back().holdings.garbage.value_or(Holder{}).device);
      });
  if (gains.empty() && is_garbage) return;

  Finding& finding = found.claim(*growth, growth->unclaimed, "gpu-growth", knows_allocator);
  finding.evidence.emplace_back(
      knows_allocator
          ? "These are the bytes that live tensors have allocated."
          : "This is the driver's count, which includes what torch has merely reserved.");
  finding.remedy =
      "Keep `.item()` or `.detach().cpu()` of what each step leaves, not the device tensor.";
  if (gains.empty()) return;
  const Gain& gain = gains.front();
  const Holder& holder = *gain.holder;
  blame(finding, holder, *gain.top,
        fmt::format("held {} on the device{} {}", format_size(holder.device),
                    holder.graphs > 0 ? ", and autograd graphs," : "", when_of(*gain.top)));
}

}  // namespace lowtide
