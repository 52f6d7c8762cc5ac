#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

/// The rules by which `lowtide.watch_inputs` and `--watch-inputs` compare what a module is given.
namespace lowtide {

/// The values that one line of a job has passed to a module.
struct ValueRange {
  double low = 0;
  double high = 0;

  [[nodiscard]] double scale() const { return std::max(-low, high); }
  [[nodiscard]] bool is_signed() const { return low < -scale() / 4; }
  [[nodiscard]] bool is_unsigned() const { return low >= -scale() / 50; }

  /// By more than one batch exceeds another of the same data.
  [[nodiscard]] bool exceeds(const ValueRange& other) const {
    return (is_signed() && other.is_unsigned()) || scale() > 3 * other.scale();
  }
};

/// The positions of two lines that disagree.
struct RangeMismatch {
  std::size_t training = 0;
  std::size_t validation = 0;
  bool blames_training = false;  // another training line agrees with validation
};

/// Finds a line of validation that is unlike every line of training, or a line of training that
/// every line of validation exceeds. Any other line of training, such as one for targets, may
/// simply have no counterpart. `exceeds` compares two lines.
template <typename Line>
std::optional<RangeMismatch> find_mismatch(std::span<const Line> training,
                                           std::span<const Line> validation, auto exceeds) {
  if (training.empty() || validation.empty()) return std::nullopt;
  for (std::size_t at = 0; at < validation.size(); ++at) {
    const auto differs = [&](const Line& line) {
      return exceeds(line, validation[at]) || exceeds(validation[at], line);
    };
    if (std::ranges::all_of(training, differs)) return RangeMismatch{.validation = at};
  }
  for (std::size_t at = 0; at < training.size(); ++at) {
    const auto is_wider = [&](const Line& line) { return exceeds(line, training[at]); };
    if (std::ranges::all_of(validation, is_wider)) {
      return RangeMismatch{.training = at, .blames_training = true};
    }
  }
  return std::nullopt;
}

}  // namespace lowtide
