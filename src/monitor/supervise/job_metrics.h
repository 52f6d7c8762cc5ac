#pragma once

#include <string>

#include "monitor/diagnose/outlook.h"
#include "monitor/sampling/run_log.h"
#include "monitor/sampling/sampler.h"

namespace lowtide {

/// The watcher's part of `lowtide.metrics()`, as a JSON object. Unknown figures are left out.
std::string encode_metrics(const Sampler& sampler, const RunLog& run_log, const Outlook& outlook);

}  // namespace lowtide
