#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "monitor/trials/experiment.h"
#include "monitor/trials/search.h"

/// What `isolate` and `compare` say in every format. Code is in backticks, and nothing is escaped.
namespace lowtide {

// For the cells of tables, where a dash means unknown.
std::string size_or_dash(std::optional<Bytes> size);
std::string format_growth(const std::optional<trials::Slope>& slope);  // "+48.0 MiB/epoch"
std::string format_noise(const std::optional<trials::Slope>& slope);

/// "save-spike (problem): " and the summary.
std::string brief_finding(const Finding& finding);

/// "exited with code 1", to go inside a sentence.
std::string outcome_clause(const Ending& ending);

/// "`a`, `b` and `c`".
std::string list_inputs(const trials::Experiment& experiment, trials::Variant variant);

std::string describe_problem(const trials::Problem& problem);

/// "problem", "healthy", "too-close" or "inconclusive".
std::string_view result_label(trials::TrialOutcome outcome);

/// A clause to follow "run 3". Nothing unless the trial is inconclusive.
std::optional<std::string> why_inconclusive(const trials::Trial& trial);

/// One sentence on which inputs are to blame, or why none can be named.
std::string experiment_conclusion(const trials::Experiment& experiment,
                                  const trials::SearchResult& result);

}  // namespace lowtide
