#include "report/findings/causes/causes.h"

#include "report/findings/phrases.h"
#include "report/gpu/gpu_report.h"

namespace lowtide {

void write(FindingWriter& out, const evidence::GpuFragmentation& oom) {
  out.summary("{} of GPU memory was unused, but in pieces too small for a request of {}.",
              format_size(oom.unused), format_size(oom.requested));
  out.saves_at_most();
  out.evidence("Live tensors took {} of the {} that torch had reserved.",
               format_size(oom.allocated), format_size(oom.allocated + oom.unused));
  if (out.finding.os == Os::windows) {  // where torch has no expandable segments
    out.remedy(
        "Pad the inputs to a few sizes, run the largest batch first, or set the environment "
        "variable `PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128`.");
  } else if (oom.has_expandable_segments) {
    out.remedy(
        "Expandable segments are on already. Pad the inputs to a few sizes, or run the largest "
        "batch first.");
  } else {
    out.remedy("Set the environment variable `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.");
  }
}

CauseText text_of(const Finding& finding) {
  FindingWriter out(finding);
  out.write_opening();
  std::visit([&](const auto& of_cause) { write(out, of_cause); }, finding.evidence);
  if (finding.last_climb) write_last_climb(out, *finding.last_climb);
  out.write_closing();
  if (is_about_inputs(finding.cause)) out.saves_unknown();
  return out.text;
}

}  // namespace lowtide
