#pragma once

#include <string>

#include "monitor/diagnose/verdict.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// How the job ended, its peak, a table and the verdict, on one screen.
std::string text_report(const RunSummary& summary, const Verdict& verdict);

/// What could not be read. Apart from the report, since a live run has already said it.
std::string text_notices(const RunSummary& summary);

}  // namespace lowtide
