#pragma once

#include <string>

#include "monitor/diagnose/verdict.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// GitHub's Markdown, to paste into a bug report. It fits an issue whatever the run.
std::string markdown_report(const RunSummary& summary, const Verdict& verdict);

}  // namespace lowtide
