#include <fmt/format.h>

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
  const auto& ending = context.summary.gpu_oom;
  if (!ending || !ending->gpu_oom) return;
  const GpuOom& oom = *ending->gpu_oom;
  if (!oom.unused || !oom.allocated) return;
  const Bytes reserved = *oom.unused + *oom.allocated;
  const Bytes free = std::max<Bytes>(
      std::min(oom.free.value_or(0), oom.allowed.value_or(max_bytes) - reserved), 0);
  // torch's message suggests fragmentation whatever the figures. A full card always has some slack.
  if (*oom.unused + free < oom.requested || *oom.unused < reserved / 10) return;

  Finding& finding = context.add("gpu-fragmentation", *oom.unused, ending->time, ending->time);
  finding.severity = Severity::problem;
  finding.on_gpu = true;
  finding.rank = ending->rank;
  finding.summary = fmt::format(
      "The GPU ran out of memory for {}, although torch had {} reserved and unused, in pieces.",
      format_size(oom.requested), format_size(*oom.unused));
  finding.evidence.push_back(fmt::format("Live tensors took {} of the {} that it had reserved.",
                                         format_size(*oom.allocated), format_size(reserved)));
  finding.remedy = has_expandable_segments(context.summary.header)
                       ? "Expandable segments are on already. Pad the inputs to a few sizes, or "
                         "run the largest batch first."
                       : "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.";
}

}  // namespace lowtide
