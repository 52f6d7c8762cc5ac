#pragma once

#include <string>

#include "monitor/summary/run_summary.h"

/// The phrases that several endings are told with.
namespace lowtide::endings {

/// "the trainer of rank 1 (`python`, pid 7)"
std::string named(const Victim& victim);

/// "At the last reading the job held 3 GiB, with room for 1 GiB more.", or empty.
std::string last_reading(const RunSummary& summary);

/// The `journalctl` command that shows what the OOM killers logged.
std::string journal_command(const Header& header);

}  // namespace lowtide::endings
