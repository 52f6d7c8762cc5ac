#pragma once

#include <vector>

#include "diagnose/account.h"
#include "diagnose/finding.h"
#include "diagnose/window.h"

namespace lowtide {

/// Steady growth in RAM and on the GPU: where, how fast, and when it would reach the limit.
std::vector<Finding> find_unexplained_growth(const Account& account, const Window& window);

}  // namespace lowtide
