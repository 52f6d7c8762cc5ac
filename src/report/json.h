#pragma once

#include <ostream>

#include "monitor/diagnose/verdict.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// The format is described in docs/watching.md.
void write_json_report(std::ostream& out, const RunSummary& summary, const Verdict& verdict);

}  // namespace lowtide
