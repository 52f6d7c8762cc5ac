#pragma once

#include <vector>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

/// The parts of a run's report other than its tables. A section that does not apply is empty.
namespace lowtide {

Headline diagnosis_headline(const RunSummary& summary, const Diagnosis& diagnosis);

FindingList finding_list(const Diagnosis& diagnosis);

/// Why the job ended, or what it survived.
Section ending_section(const RunSummary& summary);

/// What lowtide did to the job under --rescue, --restart and --fix.
Section rescue_section(const Attempt& attempt);
Section attempts_section(const std::vector<Attempt>& earlier, const Attempt& last);
Section fixes_section(const std::vector<Fix>& fixes);

/// The JSON that page/data.js reads. It is safe inside a script element.
void write_chart_data(const TextSink& write, const RunSummary& summary, const Diagnosis& diagnosis);

/// Which node the rest of the report covers, and why other nodes ended.
Section nodes_section(const Diagnosis& diagnosis);

Section differing_ranks_section(const Diagnosis& diagnosis);

/// What a maintainer would ask about the machine, the versions and the settings. It leaves out the
/// host's name, since the report may be published.
EnvironmentInfo environment_info(const RunSummary& summary);

}  // namespace lowtide
