#pragma once

#include <string>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The first record of an attempt: the job and this machine, with secrets left out.
Header make_header(Pid pid, const std::vector<std::string>& command,
                   const std::vector<std::string>& environment);

}  // namespace lowtide
