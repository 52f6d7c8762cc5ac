#pragma once

#include <optional>

#include "monitor/recording/records.h"
#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/progress.h"

/// Sums the readings of single processes into the figures of a Sample.
namespace lowtide {

Usage usage_of(const TrackedProcesses& processes, Bytes shared);

/// Empty for a job that has no ranks.
std::vector<RankUsage> usage_by_rank(const TrackedProcesses& processes,
                                     const JobProgress& progress);

std::optional<Bytes> copied_by_workers(const TrackedProcesses& processes);  // empty if unknown

/// Fills in RSS, PSS, file pages, swap and the counts. `sample.usage` must be set already.
void add_process_totals(const TrackedProcesses& processes, Sample& sample);

/// Fills in what the probes report. Their GPU figure is used only if the sample has none.
void add_probe_totals(const JobProgress& progress, Sample& sample);

}  // namespace lowtide
