#include "platform/poll.h"

#include <poll.h>

#include <algorithm>
#include <cmath>

#include "platform/linux/signals.h"

namespace lowtide {

std::vector<bool> wait_for_events(std::initializer_list<EventSource> sources, Seconds timeout) {
  std::vector<pollfd> fds;
  for (const EventSource source : sources) fds.push_back({.fd = fd_of(source), .events = POLLIN});
  ::poll(fds.data(), fds.size(), static_cast<int>(std::ceil(std::max(timeout, 0.0) * 1000)));
  std::vector<bool> ready(fds.size());
  for (std::size_t i = 0; i < fds.size(); ++i) ready[i] = fds[i].revents != 0;
  return ready;
}

}  // namespace lowtide
