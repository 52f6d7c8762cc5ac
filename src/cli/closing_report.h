#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "monitor/runs/run_folder.h"

namespace lowtide::cli {

/// Ends `run` and `attach`: saves the HTML page in the run's folder, and prints the text report. A
/// page that cannot be saved costs only a message.
void print_closing_report(const RunHistory& history, const RunFolder& folder);

}  // namespace lowtide::cli
