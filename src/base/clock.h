#pragma once

#include <ctime>

#include "base/units.h"

namespace lowtide {

/// Seconds since construction on one of the kernel's clocks.
class Stopwatch {
 public:
  static Stopwatch wall() { return Stopwatch(CLOCK_MONOTONIC); }
  static Stopwatch cpu() { return Stopwatch(CLOCK_THREAD_CPUTIME_ID); }

  [[nodiscard]] Seconds elapsed() const { return read() - start_; }

 private:
  explicit Stopwatch(clockid_t clock) : clock_(clock), start_(read()) {}

  [[nodiscard]] Seconds read() const {
    timespec time{};
    ::clock_gettime(clock_, &time);
    return static_cast<Seconds>(time.tv_sec) + (static_cast<Seconds>(time.tv_nsec) * 1e-9);
  }

  clockid_t clock_;
  Seconds start_;
};

}  // namespace lowtide
