#pragma once

#include <string>

#include "diagnose/account.h"
#include "diagnose/verdict.h"

namespace lowtide {

/// GitHub's Markdown, to paste into a bug report. It fits an issue whatever the run.
std::string markdown_report(const Account& account, const Verdict& verdict);

}  // namespace lowtide
