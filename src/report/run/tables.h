#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

/// The tables of a run's report. One that does not apply to the run has no rows.
namespace lowtide {

/// Memory by epoch or, with no epochs, over time. The rows are evenly spaced.
Table memory_table(const RunSummary& summary, std::size_t max_rows);

/// The last samples of a run that was lost.
Table last_seconds_table(const RunSummary& summary, std::size_t max_rows);

Table validation_table(const RunSummary& summary, std::size_t max_rows);

/// The trainers and the largest other processes, each rank with its workers.
Table process_table(const RunSummary& summary, std::size_t max_rows);

/// Ranks that differ are the last to be left out.
Table rank_table(const Diagnosis& diagnosis, std::size_t max_rows);

/// A recording's path holds the host's name, so a report for the public leaves the paths out.
Table node_table(const Diagnosis& diagnosis, std::size_t max_rows, bool with_paths);

}  // namespace lowtide
