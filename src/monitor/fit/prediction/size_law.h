#pragma once

#include <cstdint>
#include <span>

#include "base/units.h"

namespace lowtide::fit::prediction {

/// An allocation's size in the run with one value.
struct SizeSample {
  std::int64_t value = 0;
  Bytes size = 0;

  auto operator<=>(const SizeSample&) const = default;
};

/// The length of `power` axes of a tensor, each (value + offset) / stride, rounded down.
struct Axis {
  std::int64_t offset = 0;
  std::int64_t stride = 1;
  int power = 1;

  [[nodiscard]] double at(std::int64_t value) const;
};

/// An allocation's size as a function of the value.
class SizeLaw {
 public:
  /// The samples have different values, and come in order of trust. The law meets the first.
  explicit SizeLaw(std::span<const SizeSample> samples);

  [[nodiscard]] Bytes at(std::int64_t value) const;

  /// Whether the law is that of a common tensor shape, and not only a curve through the samples.
  [[nodiscard]] bool is_exact() const { return is_exact_; }

 private:
  bool fit_product(std::span<const SizeSample> samples, bool with_constant);
  bool fit_two_strides(std::span<const SizeSample> samples);
  bool fit_parabola(std::span<const SizeSample> samples);
  void fit_power(const SizeSample& other);

  [[nodiscard]] double product_at(std::int64_t value) const;

  // The size is that of `anchor_`, plus `scale_` times the change in the product of two axes, plus
  // `added_scale_` times the change in `added_`.
  SizeSample anchor_;
  Axis first_;
  Axis second_{.power = 0};
  double scale_ = 0;
  Axis added_;
  double added_scale_ = 0;
  bool is_exact_ = false;
};

}  // namespace lowtide::fit::prediction
