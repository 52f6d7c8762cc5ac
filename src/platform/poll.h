#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/units.h"

namespace lowtide {

/// An opaque handle to something that can be waited for. The object that returns it owns it.
enum class EventSource : std::intptr_t { none = -1 };  // NOLINT(performance-enum-size)

/// Waits until one of `sources` has an event, or for `timeout`. Returns which of them have one.
std::vector<bool> wait_for_events(std::initializer_list<EventSource> sources, Seconds timeout);

}  // namespace lowtide
