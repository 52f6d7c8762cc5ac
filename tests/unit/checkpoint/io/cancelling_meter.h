#pragma once

#include <exception>
#include <thread>

#include "checkpoint/io/progress_meter.h"

namespace lowtide {

struct Cancelled : std::exception {};

/// Throws Cancelled as soon as it is advanced.
inline ProgressMeter cancelling_meter() {
  ProgressMeter progress([](Bytes /*done*/, Bytes /*total*/) { throw Cancelled(); });
  std::this_thread::sleep_for(ProgressMeter::interval);
  return progress;
}

}  // namespace lowtide
