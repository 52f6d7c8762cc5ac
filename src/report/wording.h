#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "monitor/diagnose/verdict.h"
#include "monitor/summary/run_summary.h"

/// What every format says. The job's own text is in it unescaped.
namespace lowtide::wording {

inline constexpr std::string_view column_key =
    "The total is the anonymous and shared memory of the process tree, each page counted once. "
    "File cache is the machine's or the cgroup's, and the kernel can drop it. Summed RSS counts a "
    "shared page once for each process; PSS divides it among them; USS leaves it out. A dash is "
    "unknown.";

std::string size_if_known(std::optional<Bytes> size);

std::string outcome(const Ending& ending);            // "Exited with code 0"
std::string brief_outcome(const Ending& ending);      // with no aside, for a table
std::string work_done(const RunSummary& summary);     // "3 epochs, 90 steps", or empty
std::string how_it_ended(const RunSummary& summary);  // those two and the duration, as a sentence
std::string share_and_place(
    const RunSummary& summary);  // "4% of the cgroup's 28.0 GiB, in epoch 3"
std::string the_peak(const RunSummary& summary);

std::string headline(const Verdict& verdict);  // "2 problems and 1 note"

/// That nothing grows, or that it is too early to say. Empty if there is a problem or growth.
std::string absence_of_growth(const RunSummary& summary, const Verdict& verdict);

/// ", on rank 3 of node 1". Empty unless one rank or node alone shows it.
std::string whereabouts(const Finding& finding);

}  // namespace lowtide::wording
