#pragma once

#include <cstdint>
#include <string>

#include "base/units.h"

namespace lowtide {

enum class TimeZone : std::uint8_t { local, utc };

/// The current date and time, in a strftime `format`.
std::string format_now(const char* format, TimeZone zone = TimeZone::local);

/// Measures the seconds since its construction.
class Stopwatch {
 public:
  /// Real time, which setting the system's clock does not disturb.
  static Stopwatch wall() { return Stopwatch(monotonic_time); }
  /// The calling thread's processor time.
  static Stopwatch cpu() { return Stopwatch(thread_cpu_time); }

  [[nodiscard]] Seconds elapsed() const { return clock_() - start_; }

 private:
  using Clock = Seconds (*)();

  explicit Stopwatch(Clock clock) : clock_(clock), start_(clock()) {}

  static Seconds monotonic_time();
  static Seconds thread_cpu_time();

  Clock clock_;
  Seconds start_;
};

}  // namespace lowtide
