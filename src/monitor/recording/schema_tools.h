#pragma once

#include <array>
#include <concepts>
#include <string_view>
#include <type_traits>

namespace lowtide::schema {

using namespace std::string_view_literals;

template <typename Given, typename Type>
concept Is = std::same_as<std::remove_const_t<Given>, Type>;

}  // namespace lowtide::schema
