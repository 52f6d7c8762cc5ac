#pragma once

#include "diagnose/account.h"
#include "watch/run_folder.h"

namespace lowtide::cli {

/// Writes the page into the run's folder and prints the report. If the page fails, it only says so.
void give_closing_report(const Account& account, const RunFolder& folder);

}  // namespace lowtide::cli
