#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

/// A run's report, for three kinds of reader.
namespace lowtide {

/// How the job ended, its peak, a table and the diagnosis, on one screen.
Document terminal_document(const RunSummary& summary, const Diagnosis& diagnosis,
                           bool with_notices);

/// To paste into a bug report: it has what maintainers ask for, but not the host's name.
Document issue_document(const RunSummary& summary, const Diagnosis& diagnosis);

/// Everything, with the diagnosis first and a chart. Both arguments must outlive the result.
Document page_document(const RunSummary& summary, const Diagnosis& diagnosis);

}  // namespace lowtide
