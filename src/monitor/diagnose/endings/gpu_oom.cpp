// Explains an ending for lack of GPU memory.
#include <algorithm>
#include <functional>

#include "monitor/diagnose/endings/explainers.h"
#include "monitor/diagnose/gpu/memory.h"
#include "monitor/diagnose/gpu/suspects.h"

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

/// The account is more exact than torch's error, and was taken before any phase had unwound.
void take_from_account(Explanation& explanation, const GpuAccount& account,
                       const RunSummary& summary) {
  const auto memory = GpuMemory::of(account, summary);
  evidence::GpuExhausted exhausted{.cause = GpuVerdict::of(*memory, summary).causes.front().cause};
  for (const GpuOwner& owner : memory->account.owners) {
    if (owner.holder) exhausted.holders.push_back({.path = owner.holder, .device = owner.bytes});
  }
  explanation.evidence = std::move(exhausted);
  explanation.place = {memory->account.phase, memory->account.phase == account.phase
                                                  ? account.epoch
                                                  : summary.count_of("epoch")};
  explanation.is_phase_inferred = false;
  explanation.gpu_oom = {.requested = account.requested.value_or(0),
                         .capacity = account.capacity,
                         .free = memory->free(),
                         .allowed = account.allowed,
                         .allocated = memory->account.allocated,
                         .unused = memory->account.reserved - memory->account.allocated};
}

std::optional<Explanation> explain_caught_gpu_oom(const EndingContext& context) {
  const GpuFailure* failure = caught_fatal_gpu_oom(context.summary, context.ending);
  if (failure == nullptr) return std::nullopt;
  Explanation found{.cause = EndingCause::gpu_oom, .confidence = Confidence::likely};
  take_from_account(found, failure->account, context.summary);
  return found;
}

}  // namespace

std::optional<Explanation> explain_gpu_oom(const EndingContext& context) {
  const auto first = std::ranges::find_if(context.failures, is_gpu_oom);
  if (first == context.failures.end()) return explain_caught_gpu_oom(context);
  const ProbeMessage& message = **first;
  auto exhausted = classify_gpu_oom(message.gpu_oom.value_or(GpuOom{}));
  exhausted.holders = gpu_holders(context.summary, message);

  Explanation found = from_exception(context, EndingCause::gpu_oom, message);
  found.gpu_oom = message.gpu_oom;
  found.evidence = std::move(exhausted);
  if (const GpuFailure* failure = context.summary.gpu.failure();
      failure && failure->steps_after == 0) {
    take_from_account(found, failure->account, context.summary);
  }
  return found;
}

}  // namespace lowtide
