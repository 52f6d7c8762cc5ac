#include "watch/brink.h"

#include <algorithm>
#include <utility>

#include "diagnose/stalls.h"

namespace lowtide {

bool Brink::is_near(const Sample& now, Bytes limit) {
  constexpr Seconds notice = 15;
  const Bytes unused = std::max<Bytes>(limit - now.usage.total(), 0);
  const Bytes room = lesser(now.headroom, lesser(now.available, unused)).value_or(unused);
  const Seconds elapsed = now.time - std::exchange(last_look_, now.time);
  const Bytes taken = std::exchange(last_room_, room).value_or(room) - room;
  const bool pressure_is_new =
      std::exchange(last_pressure_, now.pressure_some) != now.pressure_some;

  const bool runs_out =
      taken >= MiB && static_cast<double>(taken) * notice > static_cast<double>(room) * elapsed;
  return runs_out || (pressure_is_new && Stalls::is_high(now));
}

}  // namespace lowtide
