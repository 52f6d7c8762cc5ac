#pragma once

#include <string_view>

namespace lowtide {

/// Memory in such a phase cannot be compared with memory at a training step.
inline bool interrupts_training(std::string_view phase) {
  return phase == "validation" || phase == "save" || phase == "load";
}

}  // namespace lowtide
