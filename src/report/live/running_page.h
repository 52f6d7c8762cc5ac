#pragma once

#include <string>

#include "monitor/diagnose/diagnosis.h"

namespace lowtide {

/// The HTML report of a job that is running at the time `now`. A browser reloads it, no more often
/// than it is rewritten.
std::string running_page(const RunSummary& summary, const Diagnosis& diagnosis,
                         const std::string& now, Seconds rewrite_interval);

}  // namespace lowtide
