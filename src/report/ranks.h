#pragma once

#include <vector>

#include "monitor/diagnose/verdict.h"
#include "report/passage.h"
#include "report/table.h"

/// A job of several ranks or nodes. For any other, there are no rows and no passages.
namespace lowtide {

/// Those that differ are the last to be left out.
Table rank_table(const Verdict& verdict, std::size_t most_rows);

/// A recording's path holds the host's name, so it can be left out.
Table node_table(const Verdict& verdict, std::size_t most_rows, bool with_paths);

/// Which node the rest of the report is of, why others ended, and which ranks differ.
std::vector<Passage> passages_on_ranks(const Verdict& verdict);

}  // namespace lowtide
