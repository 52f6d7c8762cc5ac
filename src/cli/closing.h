#pragma once

#include "monitor/runs/run_folder.h"
#include "monitor/summary/run_summary.h"

namespace lowtide::cli {

/// Writes the page into the run's folder and prints the report. If the page fails, it only says so.
void give_closing_report(const RunSummary& summary, const RunFolder& folder);

}  // namespace lowtide::cli
