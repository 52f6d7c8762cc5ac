#pragma once

#include <optional>
#include <string>

#include "monitor/summary/run_summary.h"

/// Sentences about a run as a whole.
namespace lowtide {

std::string size_or_unknown(std::optional<Bytes> size);

std::string describe_outcome(const Ending& ending);      // "Exited with code 0"
std::string brief_outcome(const Ending& ending);         // short enough for a table
std::string time_and_work(const RunSummary& summary);    // "after 12 s: 3 epochs, 90 steps"
std::string ending_sentence(const RunSummary& summary);  // the outcome, the time and the work

std::string peak_context(const RunSummary& summary);  // "4% of the cgroup's 28.0 GiB, in epoch 3"
std::string peak_sentences(const RunSummary& summary);

}  // namespace lowtide
