#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr Bytes min_excess_copied = 32 * MiB;
constexpr Bytes min_small_objects = 12 * MiB;
constexpr Bytes copied_by_any_worker = 12 * MiB;  // pages of the interpreter and of torch

/// The parent's largest holder of small Python objects, whose pages a worker dirties just by
/// reading. A dataset may read a global too, but its own attributes are likelier.
std::optional<HolderRef> find_copied_holder(const RunSummary& summary) {
  const auto score = [](const Holder& holder) {
    return holder.small_objects * (holder.of_dataset ? 4 : 1);
  };
  std::optional<HolderRef> best;
  for (const HolderRef& seen : summary.censuses.holders()) {
    const Holder& holder = *seen.holder;
    if (holder.small_objects < min_small_objects || holder.modules > 0 || holder.deep) continue;
    if (!best || score(holder) > score(*best->holder)) best = seen;
  }
  return best;
}

bool exceeds_usual_fork_cost(const WorkerPeak& copied) {
  return copied.bytes / copied.workers > 4 * copied_by_any_worker &&
         copied.bytes > copied.job_total / 4;
}

}  // namespace

void find_worker_copy_on_write(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  const WorkerPeak& copied = summary.peaks.copied;
  const Bytes excess =
      copied.bytes - (std::min<Bytes>(copied.workers, 4096) * copied_by_any_worker);
  if (context.has(Cause::worker_pileup) || copied.workers == 0 || excess < min_excess_copied)
    return;
  const auto source = find_copied_holder(summary);
  auto& growth = context.growths.workers;
  const double still_copying = growth ? growth->rise_of(&CompactSample::copied).value_or(0) : 0;
  const bool grows = growth && still_copying >= growth->trend.rise / 4;

  evidence::WorkerCopyOnWrite copying{copied.workers, static_cast<double>(copied.bytes)};
  if (source) {
    const double ceiling =
        static_cast<double>(copied.workers) * static_cast<double>(source->holder->small_objects);
    if (ceiling < copying.copied / 4) return;
    if (growth && grows) growth->max_further_rise = ceiling - copying.copied;
    copying.copied = std::min(copying.copied, 1.5 * ceiling);  // other objects share the pages
    copying.ceiling = std::max(ceiling, copying.copied);
  } else if (!summary.censuses.of_trainers().empty() ||
             (!grows && !exceeds_usual_fork_cost(copied))) {
    return;  // with no census, only its size or its growth marks the copying as a fault
  }

  Finding& finding = growth && grows
                         ? context.claim(copying, *growth, still_copying, source.has_value())
                         : context.add(copying, copied.bytes, summary.start_up_end, copied.time);
  finding.bytes = static_cast<Bytes>(copying.copied);
  if (!source) {
    finding.confidence = Confidence::likely;
    return;
  }
  finding.severity =
      context.is_large(std::min(finding.bytes, excess)) ? Severity::problem : Severity::note;
  set_holder(finding, *source->holder, *source->census);
}

}  // namespace lowtide
