#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {

void find_file_cache(DiagnosisContext& context) {
  constexpr Bytes least_rise = 96 * MiB;
  const RunSummary& summary = context.summary;
  const FileUse& files = summary.files;
  const Bytes cached = std::min(files.page_cache, files.transferred);
  // With no step to mark where training is, mapped data cannot be told from libraries.
  const Bytes mapped = summary.last_step || summary.count_of("epoch") > 0 ? files.mapped : 0;
  const Bytes bytes = std::max(cached, mapped);
  if (bytes < least_rise) return;

  const bool is_mapped = mapped >= cached;
  Finding& finding = context.add("file-cache", bytes, summary.start_up_end, summary.duration());
  finding.severity = Severity::note;
  if (!is_mapped) finding.confidence = Confidence::likely;
  finding.summary = fmt::format(
      "{} by {} as the job used files. That is no leak: the kernel drops those pages when it needs "
      "the room.",
      is_mapped ? "RSS rose" : "The file cache rose", format_size(bytes));
  finding.evidence.push_back(fmt::format(
      "Since start-up it has mapped {} and read or written {}, and the page cache has risen by {}.",
      format_size(files.mapped), format_size(files.transferred), format_size(files.page_cache)));
  finding.remedy =
      "Nothing needs doing. Judge the job by its total, or by the `available` column of `free`.";
}

}  // namespace lowtide
