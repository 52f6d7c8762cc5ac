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
  static Stopwatch wall() { return Stopwatch(Clock::monotonic); }
  /// The calling thread's processor time.
  static Stopwatch cpu() { return Stopwatch(Clock::thread_cpu); }

  [[nodiscard]] Seconds elapsed() const { return now(clock_) - start_; }

 private:
  enum class Clock : std::uint8_t { monotonic, thread_cpu };

  explicit Stopwatch(Clock clock) : clock_(clock), start_(now(clock)) {}

  static Seconds now(Clock clock);

  Clock clock_;
  Seconds start_;
};

}  // namespace lowtide
