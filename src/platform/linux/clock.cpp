#include "platform/clock.h"

#include <array>
#include <ctime>

namespace lowtide {

std::string format_now(const char* format, TimeZone zone) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  (zone == TimeZone::utc ? ::gmtime_r : ::localtime_r)(&now, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

Seconds Stopwatch::now(Clock clock) {
  timespec time{};
  ::clock_gettime(clock == Clock::monotonic ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<Seconds>(time.tv_sec) + (static_cast<Seconds>(time.tv_nsec) * 1e-9);
}

}  // namespace lowtide
