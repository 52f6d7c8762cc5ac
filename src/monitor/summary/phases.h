#pragma once

#include <string_view>

namespace lowtide {

/// Whether training pauses for it, so that memory then is unlike that at a step.
inline bool is_passing(std::string_view phase) {
  return phase == "validation" || phase == "save" || phase == "load";
}

}  // namespace lowtide
