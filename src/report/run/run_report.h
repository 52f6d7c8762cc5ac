#pragma once

#include <vector>

#include "monitor/diagnose/diagnosis.h"
#include "report/document/document.h"

/// A run's report, for three kinds of reader.
namespace lowtide {

/// The answer, and as much of the evidence as fits on one screen.
Document terminal_document(const RunSummary& summary, const Diagnosis& diagnosis,
                           bool with_notices);

/// To paste into a bug report: it has what maintainers ask for, but not the host's name.
Document issue_document(const RunSummary& summary, const Diagnosis& diagnosis);

/// Everything, with the answer first and then a chart. Both arguments must outlive the result.
Document page_document(const RunSummary& summary, const Diagnosis& diagnosis);

// Their larger parts. A table or section that does not apply to the run is empty.

Overview terminal_overview(const RunSummary& summary);
Overview issue_overview(const RunSummary& summary);
Overview page_overview(const RunSummary& summary);

/// The peak as "4% of the container's 28.0 GiB". Empty if either is unknown.
std::string share_of_limit(const RunSummary& summary);

bool ended_badly(const Ending& ending);

/// Leaves out the host's name, since the report may be published.
EnvironmentInfo environment_info(const RunSummary& summary);

/// Memory by epoch or, with no epochs, over time. The rows are evenly spaced.
Table memory_table(const RunSummary& summary, std::size_t max_rows);

/// The last samples of a run that was lost.
Table last_seconds_table(const RunSummary& summary, std::size_t max_rows);

Table validation_table(const RunSummary& summary, std::size_t max_rows);

/// What held memory at the last call of `lowtide.report()`.
Table inventory_table(const RunSummary& summary, std::size_t max_rows);

/// The trainers and the largest other processes, each rank with its workers.
Table process_table(const RunSummary& summary, std::size_t max_rows);

/// Ranks that differ are the last to be left out.
Table rank_table(const Diagnosis& diagnosis, const Wording& wording, std::size_t max_rows);

/// A recording's path holds the host's name, so a report for the public leaves the paths out.
Table node_table(const Diagnosis& diagnosis, std::size_t max_rows, bool with_paths);

/// What lowtide did to the job under --restart and --fix.
Section attempts_section(const std::vector<Attempt>& earlier, const Attempt& last);
Section inputs_section(const ModuleInputs& inputs);
Section fixes_section(std::vector<Fix> fixes);  // the largest saving first

/// The JSON that page/data.js reads. It is safe inside a script element.
void write_chart_data(const TextSink& write, const RunSummary& summary, const Diagnosis& diagnosis);

}  // namespace lowtide
