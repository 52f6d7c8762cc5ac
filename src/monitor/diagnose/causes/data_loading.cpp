#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/holder_claims.h"

namespace lowtide {
namespace {

constexpr std::int64_t many_segments = 128;  // each takes a descriptor, of the usual 1,024
constexpr Bytes min_queue = 128 * MiB;

std::optional<evidence::CountChange> rising_descriptors(const Window& window) {
  const auto trend = window.trend(&CompactSample::descriptors);
  if (!trend || !trend->steady || trend->rise < 4) return std::nullopt;
  return {{window.samples.front().descriptors.value_or(0),
           window.samples.back().descriptors.value_or(0)}};
}

/// Shared memory that has a holder, such as a shared dataset, is in no queue.
Bytes shared_by_holders(const RunSummary& summary) {
  Bytes largest = 0;
  for (const HolderRef& seen : summary.censuses.holders("step")) {
    const bool is_one_batch = seen.holder->segments <= 8;
    if (!is_one_batch) largest = std::max(largest, seen.holder->shared);
    largest = std::max(largest, seen.holder->pinned);
  }
  return largest;
}

}  // namespace

void find_retained_batches(DiagnosisContext& context) {
  if (context.has(Cause::worker_pileup) || context.summary.peaks.queued.workers == 0) return;
  auto& growth = context.growths.shared;
  const auto holders = context.growing_holders(growth, &Holder::segments);
  const bool is_explained = holders.empty() ? growth && !growth->is_mostly_unclaimed()
                                            : context.has_named(*holders.front().holder);
  if (is_explained) return;  // by a backlog, or by pinned memory
  evidence::RetainedBatches batches;
  if (const auto window = growth ? growth->window : context.window) {
    batches.descriptors = rising_descriptors(*window);
  }

  if (growth && !holders.empty()) {
    claim_for_holder(context, batches, *growth, growth->unclaimed, holders.front());
  } else if (growth && batches.descriptors) {
    context.claim(batches, *growth, growth->unclaimed, false);
  } else if (!holders.empty()) {
    const HolderGrowth& grown = holders.front();
    const bool is_many = grown.amount >= many_segments;
    if (!is_many && !context.is_large(grown.holder->shared)) return;
    Finding& finding =
        context.add(batches, grown.holder->shared, grown.first->time, grown.peak->time);
    if (is_many && batches.descriptors) finding.severity = Severity::problem;
    set_holder(finding, grown);
  }
}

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
