#pragma once

#include "monitor/recording/records.h"
#include "monitor/sampling/progress.h"
#include "monitor/sampling/tree.h"

/// From the tree's members to the figures that are recorded.
namespace lowtide {

Usage usage_of(const Members& members, Bytes shared);

/// Empty for a job that has no ranks.
std::vector<RankUsage> usage_by_rank(const Members& members, const Progress& progress);

std::optional<Bytes> copied_by_workers(const Members& members);  // nothing if there are none

/// Fills in RSS, PSS, file pages, swap and the counts. `sample.usage` must be there already.
void add_up(const Members& members, Sample& sample);

/// Fills in what the probes have said. Their GPU figure stands in if the sample has none.
void add_up(const Progress& progress, Sample& sample);

}  // namespace lowtide
