#include <algorithm>
#include <set>

#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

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
  Finding& finding = context.add(evidence::WorkerGrowth{repeats}, bytes, grown);
  // A cache does level off, but each worker has its own.
  const Bytes job = context.summary.peak.value_or(Peak{}).bytes;
  if (repeats || (workers > 1 && bytes >= std::max(128 * MiB, job / 4))) {
    finding.severity = Severity::problem;
  }
  set_holder(finding, grown);
}

}  // namespace

void find_worker_growth(DiagnosisContext& context) {
  auto& growth = context.growths.workers;
  auto holders = find_growing_holders(context.summary.censuses.of_workers(), &Holder::bytes);
  std::erase_if(holders,
                [](const HolderGrowth& grown) { return grown.amount < grown.process_rise() / 4; });
  const double allocated =
      growth ? std::min(growth->rise_of(allocated_by_workers).value_or(0), growth->unclaimed) : 0;

  if (growth && allocated >= growth->trend.rise / 4) {
    Finding& finding =
        context.claim(evidence::WorkerGrowth{}, *growth, allocated, !holders.empty());
    if (!holders.empty()) set_holder(finding, holders.front());
  } else if (!holders.empty()) {
    add_worker_holder(context, holders);
  }
}

}  // namespace lowtide
