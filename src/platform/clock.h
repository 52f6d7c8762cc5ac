#pragma once

#include <array>
#include <ctime>
#include <string>

#include "base/units.h"

namespace lowtide {

/// The time of day, in a strftime `format`. Pass ::gmtime_r for UTC.
inline std::string format_now(const char* format,
                              std::tm* (*split)(const std::time_t*, std::tm*) = ::localtime_r) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, split(&now, &parts))};
}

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
