#pragma once

#include <cstdint>
#include <string>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/fit/answer.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"
#include "report/trials/trials.h"

/// The results of commands. Each is built as a Document and then rendered, except as JSON.
namespace lowtide {

enum class Format : std::uint8_t { text, json, markdown, html };

void write_report(const TextSink& write, Format format, const RunSummary& summary,
                  const Diagnosis& diagnosis);

/// The text report without the notices, which the user has seen while the job ran.
std::string closing_report(const RunSummary& summary, const Diagnosis& diagnosis);

std::string fit_report(Format format, const fit::Answer& answer);

/// These two have no HTML format.
std::string comparison_report(Format format, const ComparedRun& before, const ComparedRun& after);
std::string experiment_report(Format format, const FinishedExperiment& finished);

/// The JSON formats that docs/reference/json.md describes.
std::string comparison_json(const ComparedRun& before, const ComparedRun& after);
std::string experiment_json(const FinishedExperiment& finished);

}  // namespace lowtide
