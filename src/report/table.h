#pragma once

#include <string>

#include "diagnose/account.h"

namespace lowtide {

/// Memory by epoch or, with no epochs, over time; two lines of headings, then evenly spaced rows.
/// Empty if there are none.
std::string memory_table(const Account& account, std::size_t most_rows);

}  // namespace lowtide
