#pragma once

#include <ostream>

#include "diagnose/account.h"
#include "diagnose/verdict.h"

namespace lowtide {

/// The format is described in docs/watching.md.
void write_json_report(std::ostream& out, const Account& account, const Verdict& verdict);

}  // namespace lowtide
