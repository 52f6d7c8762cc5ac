#pragma once

#include <cstdint>

namespace lowtide {

/// A process id.
using Pid = std::int32_t;

}  // namespace lowtide
