#include "monitor/policy/near_oom.h"

#include <algorithm>
#include <utility>

#include "monitor/summary/stalls.h"

namespace lowtide {

bool NearOom::is_near(const Sample& now, Bytes limit) {
  const Bytes unused = std::max<Bytes>(limit - now.usage.total(), 0);
  const Bytes room = lesser(now.headroom, lesser(now.available, unused)).value_or(unused);
  const bool pressure_is_new =
      std::exchange(last_pressure_, now.pressure_some) != now.pressure_some;
  return runs_out({now.time, room}) || (pressure_is_new && Stalls::is_high(now));
}

bool NearOom::runs_out(const Low& now) {
  constexpr Seconds interval = 0.5;
  constexpr Seconds notice = 15;
  constexpr Seconds life_of_a_low = 60;
  const Low before = low_.value_or(now);
  const Bytes taken = before.room - now.room;
  const Seconds elapsed = now.time - before.time;
  const bool has_halved = taken >= now.room;
  const bool is_new_low = taken >= MiB && (elapsed >= interval || has_halved);
  if (!low_ || is_new_low || elapsed > life_of_a_low) low_ = now;
  return is_new_low && (has_halved || static_cast<double>(taken) * notice >
                                          static_cast<double>(now.room) * elapsed);
}

}  // namespace lowtide
