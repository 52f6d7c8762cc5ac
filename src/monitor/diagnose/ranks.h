#pragma once

#include <optional>
#include <vector>

#include "monitor/diagnose/context.h"

/// Compares the ranks of a job with each other.
namespace lowtide {

/// How a rank stands out from the others.
struct RankDifference {
  enum class Kind : std::uint8_t { more_ram, more_gpu_memory, own_problem };

  Kind kind = Kind::more_ram;
  Bytes bytes = 0;   // that this rank holds
  Bytes median = 0;  // of all ranks
  Cause cause = {};  // of its own problem
};

struct Rank {
  std::int64_t number = 0;
  std::size_t node = 0;
  CompactSample level;        // late in training
  std::optional<Bytes> rise;  // of its total, over the window that was judged
  std::optional<RankDifference> difference;
};

std::vector<Rank> ranks_of(const RunSummary& summary, const std::optional<Window>& window);

/// Leaves each finding with a rank only if that rank alone shows it.
void attribute_to_ranks(DiagnosisContext& context);

/// Sets the `difference` of ranks that hold more than the others, or have a problem of their own.
void mark_outliers(std::vector<Rank>& ranks, const std::vector<Finding>& findings);

}  // namespace lowtide
