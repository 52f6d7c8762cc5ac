#pragma once

#include <string>

#include "monitor/trials/experiment.h"
#include "monitor/trials/investigation.h"

/// What `isolate` says in every format. Code is in backticks, and nothing is escaped.
namespace lowtide::cli {

std::string describe_length(const Bounds& bounds);  // "6 epochs"
std::string describe_variant(const isolate::Experiment& experiment, isolate::Variant variant);
std::string describe_progress(const isolate::Experiment& experiment, const isolate::Trial& trial);
std::string describe_symptom(const isolate::Symptom& symptom);

/// "problem", "healthy", "too-close" or "inconclusive".
std::string_view name_of(isolate::Call call);

/// Follows "run 3". Empty unless the run is inconclusive.
std::string why_inconclusive(const isolate::Trial& trial);

/// One sentence.
std::string conclusion_of(const isolate::Experiment& experiment, const isolate::Result& result);

}  // namespace lowtide::cli
