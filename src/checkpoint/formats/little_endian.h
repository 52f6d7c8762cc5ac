#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace lowtide {

/// Appends `value` in the width of `Field`.
template <std::unsigned_integral Field>
void put(std::string& bytes, std::integral auto value) {
  const auto field = static_cast<Field>(value);
  bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
}

/// The caller has checked that `bytes` reaches that far.
template <std::unsigned_integral Field>
Field field_at(std::string_view bytes, std::size_t offset) {
  Field field = 0;
  bytes.substr(offset).copy(reinterpret_cast<char*>(&field), sizeof field);
  return field;
}

}  // namespace lowtide
