#pragma once

#include <string>

#include "diagnose/account.h"

namespace lowtide {

/// Memory by epoch or, with no epochs, over time; thinned to a few rows. Empty if there are none.
std::string memory_table(const Account& account);

}  // namespace lowtide
