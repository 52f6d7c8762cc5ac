#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {

void find_file_cache(DiagnosisContext& context) {
  constexpr Bytes min_rise = 96 * MiB;
  const RunSummary& summary = context.summary;
  const FileUse& files = summary.files;
  const Bytes cached = std::min(files.page_cache, files.transferred);
  // With no step or epoch to show where training starts, mapped data looks like libraries.
  const Bytes mapped = summary.last_step || summary.count_of("epoch") > 0 ? files.mapped : 0;
  const Bytes bytes = std::max(cached, mapped);
  if (bytes < min_rise) return;

  const evidence::FileCache cache{.is_mapped = mapped >= cached,
                                  .mapped = files.mapped,
                                  .transferred = files.transferred,
                                  .page_cache = files.page_cache};
  Finding& finding = context.add(cache, bytes, summary.start_up_end, summary.duration());
  finding.severity = Severity::note;
  if (!cache.is_mapped) finding.confidence = Confidence::likely;
}

}  // namespace lowtide
