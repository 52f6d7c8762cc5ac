#pragma once

#include <optional>

#include "monitor/recording/records/gpu.h"

namespace lowtide {

/// The time in which Windows kept part of torch's GPU memory in RAM.
struct GpuSpill {
  Seconds from = 0;
  Seconds to = 0;
  Bytes bytes = 0;       // the most that two readings in a row showed
  GpuResidence reading;  // that showed it

  // The mean time of a step while the memory spilled, and while it did not.
  std::optional<Seconds> slow_step;
  std::optional<Seconds> usual_step;
};

/// Finds a spill in the readings of Windows' counters.
class GpuSpillTracker {
 public:
  void add(const GpuResidence& reading);

  [[nodiscard]] std::optional<GpuSpill> spill() const;

 private:
  struct Pace {
    Seconds time = 0;
    std::int64_t steps = 0;

    [[nodiscard]] std::optional<Seconds> step_time() const;
  };

  std::optional<GpuResidence> previous_;
  std::optional<GpuSpill> spill_;
  Pace spilling_;
  Pace usual_;
};

}  // namespace lowtide
