#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

std::optional<Bytes> workers_own(const Row& row) {
  return row.copied ? std::optional(row.usage.workers - *row.copied) : std::nullopt;
}

/// Workers that last one epoch leak no less, though the ends of epochs all look alike.
bool grows_anew_each_epoch(const RunSummary& summary, const std::vector<HolderGrowth>& gains) {
  std::set<std::int64_t> epochs;
  for (const HolderGrowth& gain : gains) {
    if (gain.first->epoch == gain.top->epoch) epochs.insert(gain.first->epoch);
  }
  return epochs.size() >= 2 &&
         std::ssize(epochs) >= std::min<std::int64_t>(summary.count_of("epoch"), 3);
}

}  // namespace

void find_worker_growth(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  auto& growth = context.growths.workers;
  auto gains = find_gains(summary.censuses.of_workers(), figures::bytes);
  std::erase_if(gains, [](const HolderGrowth& gain) { return gain.amount < gain.rise() / 4; });
  const double own =
      growth ? std::min(growth->rise_of(workers_own).value_or(0), growth->unclaimed) : 0;

  if (growth && own >= growth->trend.rise / 4) {
    Finding& finding = context.claim(*growth, own, "worker-growth", !gains.empty());
    finding.evidence.emplace_back("The workers' own RSS rises, so this is no copy-on-write.");
  } else if (!gains.empty()) {
    const HolderGrowth& gain = gains.front();
    const auto alike = std::ranges::count_if(gains, [&](const HolderGrowth& other) {
      return other.holder->path == gain.holder->path && other.first->epoch == gain.first->epoch;
    });
    const Bytes bytes =
        std::clamp<std::int64_t>(alike, 1, 64) * std::min(gain.holder->bytes, gain.top->rise);
    if (!context.is_large(bytes)) return;
    Finding& finding = context.add("worker-growth", bytes, gain);
    // A cache does level off, but each worker has its own.
    const Bytes job = summary.peak.value_or(Peak{}).bytes;
    if (alike > 1 && bytes >= std::max(128 * MiB, job / 4)) finding.severity = Severity::problem;
    if (grows_anew_each_epoch(summary, gains)) {
      finding.severity = Severity::problem;
      finding.summary =
          fmt::format("The loader workers grow by {} in each epoch, and are then replaced.",
                      format_size(bytes));
    }
  } else {
    return;
  }

  Finding& finding = context.findings.back();
  finding.remedy =
      "Bound what the dataset keeps, or use fewer workers, or `persistent_workers=False`.";
  if (gains.empty()) {
    finding.remedy += " With `num_workers=0`, lowtide can look further for the holder.";
    return;
  }
  const HolderGrowth& gain = gains.front();
  blame(
      finding, *gain.holder, *gain.top,
      fmt::format("held {} in one worker {}", format_size(gain.holder->bytes), when_of(*gain.top)));
}

}  // namespace lowtide
