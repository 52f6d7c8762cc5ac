#pragma once

#include <string>

#include "diagnose/account.h"
#include "diagnose/verdict.h"

namespace lowtide {

/// How the job ended, its peak, a table and the verdict, on one screen.
std::string text_report(const Account& account, const Verdict& verdict);

/// What could not be read. Apart from the report, since a live run has already said it.
std::string text_notices(const Account& account);

}  // namespace lowtide
