#pragma once

#include <vector>

#include "diagnose/account.h"
#include "report/passage.h"

namespace lowtide {

/// The rescue, the attempts and the fixes, where there were any.
std::vector<Passage> passages_on_actions(const Account& account);

}  // namespace lowtide
