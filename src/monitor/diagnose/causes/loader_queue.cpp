#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr Bytes least_queue = 128 * MiB;

/// Shared memory that has a holder, such as a shared dataset, is in no queue.
Bytes shared_by_holders(const RunSummary& summary) {
  Bytes most = 0;
  for (const Sighting& seen : summary.censuses.sightings("step")) {
    const bool is_one_batch = seen.holder->segments <= 8;
    if (!is_one_batch) most = std::max(most, seen.holder->shared);
  }
  return most;
}

}  // namespace

void find_loader_queue(DiagnosisContext& context) {
  if (context.growths.shared || context.has("worker-pileup") || context.has("retained-batches"))
    return;
  const RunSummary& summary = context.summary;
  const High& queued = summary.peaks.queued;
  const Bytes bytes = queued.bytes - shared_by_holders(summary);
  const Bytes dev_shm = summary.header.dev_shm.value_or(max_bytes);
  const bool fills_dev_shm =
      dev_shm > 0 && summary.peaks.dev_shm >= dev_shm / 5 * 4 && bytes >= dev_shm / 4;
  if (queued.workers == 0 || (bytes < least_queue && !fills_dev_shm)) return;

  Finding& finding = context.add("loader-queue", bytes, queued.time, queued.time);
  // Every loader has a queue, so it takes more than being large.
  const bool matters = fills_dev_shm || summary.is_short_of_memory() || bytes >= queued.total / 4;
  finding.severity = matters ? Severity::problem : Severity::note;
  if (summary.censuses.of_trainers().empty()) finding.confidence = Confidence::likely;
  finding.summary = fmt::format(
      "Batches that {} have prefetched take up to {} of shared memory. It does not grow.",
      counted(queued.workers, "worker"), format_size(bytes));
  finding.evidence.push_back(fmt::format("That is {} for each worker, in a job of {}.",
                                         format_size(bytes / queued.workers),
                                         format_size(queued.total)));
  finding.remedy =
      "Lower `prefetch_factor` or `num_workers`, in validation loaders too: the queue is their "
      "product times one batch.";
  if (fills_dev_shm) {
    finding.evidence.push_back(
        fmt::format("/dev/shm had {} of its {} in use; when it is full, a worker dies of SIGBUS.",
                    format_size(summary.peaks.dev_shm), format_size(dev_shm)));
    finding.remedy += " Or enlarge /dev/shm, as with Docker's `--shm-size`.";
  }
}

}  // namespace lowtide
