#pragma once

#include <string>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"
#include "report/trials/documents.h"

namespace lowtide {

/// The format is described in docs/watching.md.
void write_run_json(const TextSink& write, const RunSummary& summary, const Diagnosis& diagnosis);

/// Both formats are described in docs/isolate.md.
std::string comparison_json(const ComparedRun& before, const ComparedRun& after);
std::string experiment_json(const FinishedExperiment& finished);

}  // namespace lowtide
