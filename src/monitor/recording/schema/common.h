#pragma once

#include <concepts>
#include <type_traits>

#include "monitor/recording/records/common.h"

/// The JSON names of the fields in records/common.h. See schema.h.
namespace lowtide::schema {

/// `Type`, whether const or not.
template <typename Given, typename Type>
concept Is = std::same_as<std::remove_const_t<Given>, Type>;

void fields(Is<Place> auto& place, auto visit) {
  visit("phase", place.phase);
  visit("epoch", place.epoch);
}

}  // namespace lowtide::schema
