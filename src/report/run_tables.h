#pragma once

#include "monitor/summary/run_summary.h"
#include "report/table.h"

namespace lowtide {

/// Memory by epoch or, with no epochs, over time. The rows are evenly spaced.
Table memory_table(const RunSummary& summary, std::size_t most_rows);

/// The last readings of a run that was lost. It has no rows for any other.
Table last_seconds_table(const RunSummary& summary, std::size_t most_rows);

Table validation_table(const RunSummary& summary, std::size_t most_rows);

/// The trainers and the largest others, each rank with its workers.
Table process_table(const RunSummary& summary, std::size_t most_rows);

}  // namespace lowtide
