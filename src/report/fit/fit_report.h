#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/fit/answer.h"
#include "report/document/document.h"

/// The result of `lowtide fit`. Code is in backticks, and nothing is escaped.
namespace lowtide {

/// One sentence with the answer, and then why it is so or cannot be given.
std::string fit_conclusion(const fit::Answer& answer);
std::string fit_reason(const fit::Answer& answer);

/// What was assumed at the doubt's line.
std::string describe_doubt(const Doubt& doubt);

/// Of "training", "optimizer", "validation" and "save", those that the run did or did not reach.
std::vector<std::string_view> phases_of(const fit::Answer& answer, bool seen);

/// One screen, unless `in_full`.
Document fit_document(const fit::Answer& answer, const Diagnosis& diagnosis, bool in_full);

/// The run's JSON report, with the fields that docs/reference/json.md describes.
void write_fit_json(const TextSink& write, const fit::Answer& answer, const Diagnosis& diagnosis);

}  // namespace lowtide
