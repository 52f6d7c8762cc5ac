#pragma once

#include <optional>
#include <string>

#include "monitor/policy/guard.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Why a job whose last attempt was rescued should not be started again. Nothing if it should.
std::optional<std::string> reason_not_to_restart(const RunSummary& summary, int most_restarts);

/// `bounds` less what the account's last attempt has used of them.
Bounds bounds_after(Bounds bounds, const RunSummary& summary);

}  // namespace lowtide
