#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace lowtide {

/// Appends `value` as a little-endian `Field`.
template <std::unsigned_integral Field>
void append_le(std::string& bytes, std::integral auto value) {
  const auto field = static_cast<Field>(value);
  bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
}

/// Reads a little-endian `Field`. The caller has checked that `bytes` is long enough.
template <std::unsigned_integral Field>
Field read_le(std::string_view bytes, std::size_t offset) {
  Field field = 0;
  bytes.substr(offset).copy(reinterpret_cast<char*>(&field), sizeof field);
  return field;
}

}  // namespace lowtide
