#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

namespace lowtide {

/// The JSON that page/data.js reads. It is safe inside a script element.
void write_chart_data(const TextSink& write, const RunSummary& summary, const Diagnosis& diagnosis);

}  // namespace lowtide
