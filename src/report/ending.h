#pragma once

#include <vector>

#include "diagnose/account.h"
#include "report/passage.h"

namespace lowtide {

/// Why the job ended, or what it lived through. None if there is nothing to explain.
std::vector<Passage> passages_on_ending(const Account& account);

}  // namespace lowtide
