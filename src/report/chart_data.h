#pragma once

#include "report/html.h"

namespace lowtide {

/// What the page's script draws, as JSON that is safe in a script element. page/data.js reads it.
void write_chart_data(const TextSink& write, const RunSummary& summary, const Verdict& verdict);

}  // namespace lowtide
