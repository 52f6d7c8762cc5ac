#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace lowtide::trials {

inline constexpr std::size_t max_inputs = 16;  // so that every subset can be considered

/// The set of inputs, by position, that have their original value. The others have their minimal
/// value.
struct Variant {
  static Variant all_of(std::size_t inputs) { return {(1U << inputs) - 1}; }
  static Variant only(std::size_t input) { return {1U << input}; }

  [[nodiscard]] bool empty() const { return bits == 0; }
  [[nodiscard]] int size() const { return std::popcount(bits); }
  [[nodiscard]] bool has(std::size_t input) const { return includes(only(input)); }
  [[nodiscard]] bool includes(Variant other) const { return (other - *this).empty(); }

  [[nodiscard]] std::vector<std::size_t> inputs() const {
    std::vector<std::size_t> positions;
    for (std::size_t input = 0; input < max_inputs; ++input) {
      if (has(input)) positions.push_back(input);
    }
    return positions;
  }

  friend Variant operator+(Variant a, Variant b) { return {a.bits | b.bits}; }
  friend Variant operator-(Variant a, Variant b) { return {a.bits & ~b.bits}; }
  auto operator<=>(const Variant&) const = default;

  std::uint32_t bits = 0;
};

}  // namespace lowtide::trials
