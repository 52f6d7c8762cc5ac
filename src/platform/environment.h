#pragma once

#include <string>
#include <vector>

#include "base/pid.h"

namespace lowtide {

Pid current_pid();

/// One "NAME=value" for each variable.
std::vector<std::string> current_environment();

/// Separates the folders in PATH and PYTHONPATH.
extern const char path_list_separator;

}  // namespace lowtide
