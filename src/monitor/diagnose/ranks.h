#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/context.h"

/// Compares the ranks of a job with each other.
namespace lowtide {

struct Rank {
  std::int64_t number = 0;
  std::size_t node = 0;
  Row level;                              // late in training
  std::optional<Bytes> rise;              // of its total, over the part of the run that was judged
  std::optional<std::string> difference;  // how it stands out, as a sentence
};

std::vector<Rank> ranks_of(const RunSummary& summary, const std::optional<Window>& window);

/// Gives a finding a rank only if that rank alone shows it.
void settle_ranks(DiagnosisContext& context);

/// Sets the `difference` of those that hold more than the others, or have a problem of their own.
void single_out(std::vector<Rank>& ranks, const std::vector<Finding>& findings);

}  // namespace lowtide
