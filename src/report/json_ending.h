#pragma once

#include "monitor/diagnose/explanation.h"
#include "report/json_values.h"

namespace lowtide::json {

/// The value of `ending`, which docs/causes.md describes.
Json describe_ending(const Explanation& found, const Clues& clues);

}  // namespace lowtide::json
