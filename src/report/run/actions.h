#pragma once

#include <vector>

#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

/// What lowtide did to the job under --rescue, --restart and --fix.
namespace lowtide {

/// Empty if there was no rescue.
Section rescue_section(const Attempt& attempt);

/// Empty if there was no restart.
Section attempts_section(const std::vector<Attempt>& earlier, const Attempt& last);

Section fixes_section(const std::vector<Fix>& fixes);

}  // namespace lowtide
