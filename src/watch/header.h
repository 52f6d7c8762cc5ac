#pragma once

#include <string>
#include <vector>

#include "recording/records.h"

namespace lowtide {

/// Describes a job and this machine, with secrets left out.
Header make_header(pid_t pid, const std::vector<std::string>& command,
                   const std::vector<std::string>& environment);

}  // namespace lowtide
