#include "monitor/policy/near_oom.h"

#include <algorithm>
#include <utility>

#include "monitor/summary/stalls.h"

namespace lowtide {

bool NearOom::is_near(const Sample& now, Bytes limit) {
  const Bytes unused = std::max<Bytes>(limit - now.usage.total(), 0);
  const Bytes headroom = min_known(now.headroom, min_known(now.available, unused)).value_or(unused);
  const bool pressure_is_new =
      std::exchange(last_pressure_, now.pressure_some) != now.pressure_some;
  return is_running_out({now.time, headroom}) || (pressure_is_new && is_under_pressure(now));
}

bool NearOom::is_running_out(const Low& now) {
  constexpr Seconds low_interval = 0.5;
  constexpr Seconds forecast_horizon = 15;
  constexpr Seconds low_expiry = 60;
  const Low before = low_.value_or(now);
  const Bytes lost = before.headroom - now.headroom;
  const Seconds elapsed = now.time - before.time;
  const bool has_halved = lost >= now.headroom;
  const bool is_new_low = lost >= MiB && (elapsed >= low_interval || has_halved);
  if (!low_ || is_new_low || elapsed > low_expiry) low_ = now;
  return is_new_low && (has_halved || static_cast<double>(lost) * forecast_horizon >
                                          static_cast<double>(now.headroom) * elapsed);
}

}  // namespace lowtide
