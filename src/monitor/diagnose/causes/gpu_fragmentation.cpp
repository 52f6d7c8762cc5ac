#include <algorithm>

#include "base/text.h"
#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

bool has_expandable_segments(const Header& header) {
  return std::ranges::any_of(header.settings, [](const auto& setting) {
    std::string value = lower_case(setting.second);
    std::erase(value, ' ');
    return value.find("expandable_segments:true") != std::string::npos;
  });
}

}  // namespace

void find_gpu_fragmentation(DiagnosisContext& context) {
  const auto& message = context.summary.gpu_oom;
  if (!message || !message->gpu_oom) return;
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
