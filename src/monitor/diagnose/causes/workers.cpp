#include <algorithm>
#include <set>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/holder_claims.h"

namespace lowtide {
namespace {

constexpr std::int64_t min_extra_workers = 3;
constexpr Bytes min_excess_copied = 32 * MiB;
constexpr Bytes min_small_objects = 12 * MiB;
constexpr Bytes copied_by_any_worker = 12 * MiB;  // pages of the interpreter and of torch

std::optional<Bytes> workers_and_shared(const CompactSample& sample) {
  return sample.usage.workers + sample.usage.shared;
}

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

/// What the workers allocated themselves, as opposed to copied from their parent.
std::optional<Bytes> allocated_by_workers(const CompactSample& sample) {
  return sample.copied ? std::optional(sample.usage.workers - *sample.copied) : std::nullopt;
}

/// Workers that are replaced after each epoch can leak although the ends of epochs all look alike.
bool repeats_each_epoch(const RunSummary& summary, const std::vector<HolderGrowth>& holders) {
  std::set<std::int64_t> epochs;
  for (const HolderGrowth& grown : holders) {
    if (grown.first->epoch == grown.peak->epoch) epochs.insert(grown.first->epoch);
  }
  return epochs.size() >= 2 &&
         std::ssize(epochs) >= std::min<std::int64_t>(summary.count_of("epoch"), 3);
}

/// For a run in which the workers show no steady growth, but their censuses do.
void add_worker_holder(DiagnosisContext& context, const std::vector<HolderGrowth>& holders) {
  const HolderGrowth& grown = holders.front();
  const auto workers = std::ranges::count_if(holders, [&](const HolderGrowth& other) {
    return other.holder->path == grown.holder->path && other.first->epoch == grown.first->epoch;
  });
  const Bytes bytes =
      std::clamp<std::int64_t>(workers, 1, 64) * std::min(grown.holder->bytes, grown.peak->rise);
  if (!context.is_large(bytes)) return;
  const bool repeats = repeats_each_epoch(context.summary, holders);
  Finding& finding =
      context.add(evidence::WorkerGrowth{.repeats_each_epoch = repeats}, bytes, grown);
  // A cache does level off, but each worker has its own.
  const Bytes job = context.summary.peak.value_or(Peak{}).bytes;
  if (repeats || (workers > 1 && bytes >= std::max(128 * MiB, job / 4))) {
    finding.severity = Severity::problem;
  }
  set_holder(finding, grown);
}

}  // namespace

void find_worker_pileup(DiagnosisContext& context) {
  const auto& window = context.window;
  const auto holders = context.growing_holders(std::nullopt, &Holder::workers);
  const auto count = window ? window->trend(&CompactSample::worker_count) : std::nullopt;
  if (window && count && count->steady && count->rise >= min_extra_workers) {
    const CompactSample& first = window->samples.front();
    const CompactSample& last = window->samples.back();
    const evidence::WorkerPileup pileup{.workers = {{first.worker_count, last.worker_count}}};
    Growth growth{.window = *window,
                  .trend = window->trend(workers_and_shared).value_or(Trend{}),
                  .metric = workers_and_shared,
                  .region = MemoryRegion::workers_and_shared};
    if (growth.trend.rise > 0) {
      context.claim(pileup, growth, growth.trend.rise, true);
    } else {
      context.add(pileup, 0, first.time, last.time);
    }
  } else if (!window && !holders.empty() && holders.front().is_ongoing &&
             holders.front().amount > min_extra_workers) {
    const auto& last = context.summary.last_sample;
    context.add(evidence::WorkerPileup{}, last ? last->usage.workers : 0, holders.front());
  } else {
    return;
  }

  for (auto* growth : {&context.growths.workers, &context.growths.shared}) {
    if (*growth) (*growth)->unclaimed = 0;
  }
  Finding& finding = context.findings.back();
  finding.severity = Severity::problem;  // processes and descriptors may run out before memory
  if (!holders.empty()) set_holder(finding, holders.front());
}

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

  evidence::WorkerCopyOnWrite copying{.workers = copied.workers,
                                      .copied = static_cast<double>(copied.bytes)};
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

void find_worker_growth(DiagnosisContext& context) {
  auto& growth = context.growths.workers;
  auto holders = find_growing_holders(context.summary.censuses.of_workers(), &Holder::bytes);
  std::erase_if(holders,
                [](const HolderGrowth& grown) { return grown.amount < grown.process_rise() / 4; });
  const double allocated =
      growth ? std::min(growth->rise_of(allocated_by_workers).value_or(0), growth->unclaimed) : 0;

  if (growth && allocated >= growth->trend.rise / 4) {
    if (holders.empty()) {
      context.claim(evidence::WorkerGrowth{}, *growth, allocated, false);
    } else {
      claim_for_holder(context, evidence::WorkerGrowth{}, *growth, allocated, holders.front());
    }
  } else if (!holders.empty()) {
    add_worker_holder(context, holders);
  }
}

}  // namespace lowtide
