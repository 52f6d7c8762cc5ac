#pragma once

#include "diagnose/account.h"
#include "report/json_values.h"

namespace lowtide::json {

/// The value of `ending`, which docs/endings.md describes.
Json describe_ending(const Account& account);

}  // namespace lowtide::json
