#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr Bytes min_queue = 128 * MiB;

/// Shared memory that has a holder, such as a shared dataset, is in no queue.
Bytes shared_by_holders(const RunSummary& summary) {
  Bytes largest = 0;
  for (const HolderRef& seen : summary.censuses.holders("step")) {
    const bool is_one_batch = seen.holder->segments <= 8;
    if (!is_one_batch) largest = std::max(largest, seen.holder->shared);
  }
  return largest;
}

}  // namespace

void find_loader_queue(DiagnosisContext& context) {
  if (context.growths.shared || context.has(Cause::worker_pileup) ||
      context.has(Cause::retained_batches)) {
    return;
  }
  const RunSummary& summary = context.summary;
  const WorkerPeak& queued = summary.peaks.queued;
  const Bytes bytes = queued.bytes - shared_by_holders(summary);
  const evidence::ShmUse shm{summary.peaks.dev_shm, summary.header.dev_shm.value_or(max_bytes)};
  const bool fills_dev_shm = shm.size > 0 && shm.used >= shm.size / 5 * 4 && bytes >= shm.size / 4;
  if (queued.workers == 0 || (bytes < min_queue && !fills_dev_shm)) return;

  evidence::LoaderQueue queue{.workers = queued.workers, .job_total = queued.job_total};
  if (fills_dev_shm) queue.dev_shm = shm;
  Finding& finding = context.add(queue, bytes, queued.time, queued.time);
  // Every loader has a queue, so is_large() is not enough to make one a problem.
  const bool matters = fills_dev_shm || bytes >= queued.job_total / 4;
  finding.severity = matters ? Severity::problem : context.problem_if_short_of_memory();
  if (summary.censuses.of_trainers().empty()) finding.confidence = Confidence::likely;
}

}  // namespace lowtide
