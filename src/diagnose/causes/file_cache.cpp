#include <fmt/format.h>

#include <algorithm>

#include "diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr Bytes least_cache_rise = 96 * MiB;

/// The page cache is the machine's, and the job can have filled only as much as it read or wrote.
Bytes moved_by_job(const Account& account) {
  Bytes moved = 0;
  for (const auto& [pid, process] : account.processes) {
    moved = std::min(moved + process.transferred.value_or(0), max_bytes);
  }
  return moved;
}

}  // namespace

void find_file_cache(Case& found) {
  const Account& account = found.account;
  const High& cache = account.highs.page_cache;
  const High& mapped = account.highs.mapped;
  const Bytes cached =
      std::min(cache.bytes, moved_by_job(account) - (account.last_step ? least_cache_rise : 0));
  const Bytes bytes = std::max(cached, mapped.bytes);
  if (bytes < least_cache_rise) return;

  const bool is_mapped = mapped.bytes >= cached;
  Finding& finding =
      found.add("file-cache", bytes, account.start_up_end, is_mapped ? mapped.time : cache.time);
  finding.severity = Severity::note;
  if (!is_mapped) finding.confidence = Confidence::likely;
  finding.summary = fmt::format(
      "{} by {} as the job used files. That is no leak: the kernel drops those pages when it needs "
      "the room.",
      is_mapped ? "RSS rose" : "The file cache rose", format_size(bytes));
  finding.evidence.push_back(
      fmt::format("Since start-up, mapped file pages rose by {} and the page cache by {}.",
                  format_size(mapped.bytes), format_size(cache.bytes)));
  finding.remedy =
      "Nothing needs doing. Judge the job by its total, or by the `available` column of `free`.";
}

}  // namespace lowtide
