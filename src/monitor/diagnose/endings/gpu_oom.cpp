#include <algorithm>
#include <functional>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"

namespace lowtide {
namespace {

/// From the census that was taken as the process ended or, failing that, from the one before.
std::vector<Holder> gpu_holders(const RunSummary& summary, const ProbeMessage& message) {
  std::vector<Holder> holders;
  if (message.failure) holders = message.failure->holders;
  const auto& histories = summary.censuses.of_trainers();
  const auto history = histories.find(message.pid);
  if (holders.empty() && history != histories.end() && !history->second.at_steps.empty()) {
    holders = history->second.at_steps.back().holdings.holders;
  }
  std::erase_if(holders, [](const Holder& holder) { return holder.device == 0; });
  std::ranges::sort(holders, std::greater{}, &Holder::device);
  return holders;
}

evidence::GpuExhausted classify_gpu_oom(const GpuOom& oom) {
  if (!oom.allocated || !oom.unused) return {};
  const Bytes reserved = *oom.allocated + *oom.unused;
  if (*oom.unused >= oom.requested && *oom.unused >= reserved / 10) return {.is_fragmented = true};
  if (!oom.capacity || !oom.free) return {};
  const Bytes held_by_others = *oom.capacity - *oom.free - reserved;
  if (held_by_others < *oom.capacity / 4) return {};
  return {.held_by_others = held_by_others};
}

}  // namespace

std::optional<Explanation> explain_gpu_oom(const EndingContext& context) {
  const auto first = std::ranges::find_if(context.failures, is_gpu_oom);
  if (first == context.failures.end()) return std::nullopt;
  const ProbeMessage& message = **first;
  auto exhausted = classify_gpu_oom(message.gpu_oom.value_or(GpuOom{}));
  exhausted.holders = gpu_holders(context.summary, message);

  Explanation found = context.from_exception(EndingCause::gpu_oom, message);
  found.gpu_oom = message.gpu_oom;
  if (found.failure) found.failure->holders = exhausted.holders;
  found.evidence = std::move(exhausted);
  return found;
}

}  // namespace lowtide
