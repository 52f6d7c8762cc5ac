#include <algorithm>

#include "base/text.h"
#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/holder_claims.h"

namespace lowtide {
namespace {

bool has_garbage_on_gpu(const DiagnosisContext& context) {
  return std::ranges::any_of(context.summary.censuses.of_trainers(), [&](const auto& entry) {
    const auto& censuses = entry.second.at_steps;
    return !censuses.empty() &&
           context.is_large(censuses.back().holdings.garbage.value_or(Holder{}).device);
  });
}

bool has_expandable_segments(const Header& header) {
  return std::ranges::any_of(header.settings, [](const auto& setting) {
    std::string value = lower_case(setting.second);
    std::erase(value, ' ');
    return value.find("expandable_segments:true") != std::string::npos;
  });
}

/// For a run that is too short, or too uneven, to show steady growth.
void find_growing_gpu_holder(DiagnosisContext& context) {
  const auto holders = context.growing_holders(std::nullopt, &Holder::device);
  if (holders.empty() || !context.is_large(holders.front().amount)) return;
  const HolderGrowth& grown = holders.front();
  Finding& finding = context.add(evidence::GpuGrowth{.is_allocated = true}, grown.amount, grown);
  finding.on_gpu = true;
  set_holder(finding, grown);
}

}  // namespace

void find_gpu_growth(DiagnosisContext& context) {
  const auto& last = context.summary.last_sample;
  const bool is_allocated = last && last->gpu_allocated;
  auto& growth = is_allocated ? context.growths.gpu_allocated : context.growths.gpu;
  if (!growth) {
    find_growing_gpu_holder(context);
    return;
  }
  if (is_allocated && context.growths.gpu) context.growths.gpu->unclaimed = 0;

  auto holders = context.growing_holders(growth, &Holder::device);
  if (holders.empty() || holders.front().rise_over(growth->window) < growth->trend.rise / 4) {
    holders = context.growing_holders(growth, graph_count);  // a census cannot size a graph
  }
  if (holders.empty() && has_garbage_on_gpu(context)) return;  // that is uncollected-cycles

  const evidence::GpuGrowth on_gpu{.is_allocated = is_allocated};
  if (is_allocated && !holders.empty()) {
    claim_for_holder(context, on_gpu, *growth, growth->unclaimed, holders.front());
    return;
  }
  Finding& finding = context.claim(on_gpu, *growth, growth->unclaimed, is_allocated);
  if (!holders.empty()) set_holder(finding, holders.front());
}

/// Goes by the figures in torch's error, for a failure that has no account.
void find_gpu_fragmentation(DiagnosisContext& context) {
  const auto& message = context.summary.gpu_oom;
  if (!message || !message->gpu_oom || context.summary.gpu.failure()) return;
  const GpuOom& oom = *message->gpu_oom;
  if (!oom.unused || !oom.allocated) return;
  const Bytes reserved = *oom.unused + *oom.allocated;
  const Bytes free = std::max<Bytes>(
      std::min(oom.free.value_or(0), oom.allowed.value_or(max_bytes) - reserved), 0);
  // torch's message suggests fragmentation whatever the numbers. A full card always has some slack.
  if (*oom.unused + free < oom.requested || *oom.unused < reserved / 10) return;

  const evidence::GpuFragmentation fragmentation{
      .requested = oom.requested,
      .allocated = *oom.allocated,
      .unused = *oom.unused,
      .has_expandable_segments = has_expandable_segments(context.summary.header)};
  Finding& finding = context.add(fragmentation, *oom.unused, message->time, message->time);
  finding.severity = Severity::problem;
  finding.on_gpu = true;
  finding.rank = message->rank;
}

}  // namespace lowtide
