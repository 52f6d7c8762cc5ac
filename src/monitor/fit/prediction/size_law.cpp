#include "monitor/fit/prediction/size_law.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

namespace lowtide::fit::prediction {
namespace {

constexpr Axis no_axis{.power = 0};
constexpr std::int64_t largest_stride = 128;
constexpr Bytes largest_scratch = 4 * KiB;

/// The ways in which shapes commonly follow a value, the simplest first: as it is, shifted by a
/// token, or divided by a stride or a padding.
std::vector<std::pair<Axis, Axis>> common_products() {
  std::vector<Axis> axes{{}, {.offset = -1}, {.offset = 1}};
  for (std::int64_t stride = 2; stride <= largest_stride; stride *= 2) {
    axes.push_back({.offset = stride - 1, .stride = stride});
    axes.push_back({.stride = stride});
  }
  std::vector<std::pair<Axis, Axis>> products;
  for (const Axis& axis : axes) {
    for (const int power : {1, 2, 3}) {
      products.emplace_back(Axis{axis.offset, axis.stride, power}, no_axis);
    }
    products.emplace_back(axis, Axis{});
  }
  return products;
}

double as_real(std::int64_t number) {
  return static_cast<double>(number);
}

/// Whether it can be a number of bytes for each element. A packed type has several to a byte.
bool is_whole(double scale) {
  return scale > 0 && 8 * scale == std::floor(8 * scale);
}

/// A small value, or a round one, may divide a size by chance.
bool has_two_axes_of_value(const SizeSample& sample) {
  const auto [value, size] = sample;
  return value > 32 && value % 8 != 0 && size % value == 0 && size / value % value == 0;
}

/// Between close values, a size's rounding or a varying length would outweigh its growth.
std::vector<SizeSample> well_apart(std::span<const SizeSample> samples) {
  std::vector<SizeSample> kept;
  for (const SizeSample& sample : samples) {
    const auto is_close = [&](const SizeSample& other) {
      const auto [less, more] = std::minmax(sample.value, other.value);
      return as_real(more) < 1.3 * as_real(less);
    };
    if (std::ranges::none_of(kept, is_close)) kept.push_back(sample);
  }
  return kept;
}

}  // namespace

double Axis::at(std::int64_t value) const {
  return std::pow(std::floor((as_real(value) + as_real(offset)) / as_real(stride)), power);
}

SizeLaw::SizeLaw(std::span<const SizeSample> samples) : anchor_(samples.front()) {
  if (samples.size() == 1) {
    // Only this run took the code path, so it is a step's work, which grows, or a kernel's scratch.
    if (anchor_.size <= largest_scratch || anchor_.value <= 0) return;
    first_.power = has_two_axes_of_value(anchor_) ? 2 : 1;
    scale_ = as_real(anchor_.size) / product_at(anchor_.value);
    return;
  }
  is_exact_ = true;
  // A distant run may have taken another path, so it is dropped if no exact law includes it.
  for (auto trusted = samples; trusted.size() >= 2; trusted = trusted.first(trusted.size() - 1)) {
    const auto is_same = [&](const SizeSample& sample) { return sample.size == anchor_.size; };
    if (std::ranges::all_of(trusted, is_same)) {
      scale_ = 0;
      return;
    }
    if (fit_product(trusted, /*with_constant=*/false)) return;
    if (trusted.size() >= 3 && fit_product(trusted, /*with_constant=*/true)) return;
  }
  if (samples.size() >= 3 && fit_two_strides(samples)) return;
  // A nearer run may be the odd one: its batch may have been larger than the data set.
  for (const SizeSample& other : samples.subspan(2)) {
    if (fit_product(std::array{anchor_, other}, /*with_constant=*/false)) return;
  }
  is_exact_ = false;
  const auto apart = well_apart(samples);
  if (apart.size() < 3 || !fit_parabola(apart))
    fit_power(apart.size() > 1 ? apart[1] : samples.back());
}

Bytes SizeLaw::at(std::int64_t value) const {
  const double size = as_real(anchor_.size) +
                      (scale_ * (product_at(value) - product_at(anchor_.value))) +
                      (added_scale_ * (added_.at(value) - added_.at(anchor_.value)));
  return std::llround(std::clamp(size, 1.0, as_real(max_bytes)));
}

/// Looks for a whole multiple of a common product that gives every sample to the byte.
bool SizeLaw::fit_product(std::span<const SizeSample> samples, bool with_constant) {
  static const auto products = common_products();
  const SizeSample& last = samples.back();
  for (const auto& product : products) {
    std::tie(first_, second_) = product;
    const double base = with_constant ? product_at(last.value) : 0;
    const double units = product_at(anchor_.value) - base;
    if (units == 0) continue;
    scale_ = as_real(anchor_.size - (with_constant ? last.size : 0)) / units;
    const auto is_met = [&](const SizeSample& sample) { return at(sample.value) == sample.size; };
    if (is_whole(scale_) && std::ranges::all_of(samples, is_met)) return true;
  }
  return false;
}

/// The workspace of a convolution with a stride holds an image, one of half its side, and weights.
bool SizeLaw::fit_two_strides(std::span<const SizeSample> samples) {
  const auto change = [&](const Axis& axis, std::size_t to) {
    return axis.at(samples[to].value) - axis.at(anchor_.value);
  };
  const double to_near = as_real(samples[1].size - anchor_.size);
  const double to_far = as_real(samples[2].size - anchor_.size);
  for (std::int64_t stride = 1; stride <= largest_stride; stride *= 2) {
    const Axis input{stride - 1, stride, 2};
    const Axis output{(2 * stride) - 1, 2 * stride, 2};
    const double determinant =
        (change(input, 1) * change(output, 2)) - (change(input, 2) * change(output, 1));
    if (determinant == 0) continue;
    const double inputs =
        ((to_near * change(output, 2)) - (to_far * change(output, 1))) / determinant;
    const double outputs =
        ((to_far * change(input, 1)) - (to_near * change(input, 2))) / determinant;
    if (!is_whole(inputs) || !is_whole(outputs)) continue;
    first_ = input;
    second_ = no_axis;
    scale_ = inputs;
    added_ = output;
    added_scale_ = outputs;
    return true;
  }
  return false;
}

/// Refuses a parabola that bends down, or falls at the anchor: that is noise, and not a shape.
bool SizeLaw::fit_parabola(std::span<const SizeSample> samples) {
  const auto slope_to = [&](const SizeSample& sample) {
    return as_real(sample.size - anchor_.size) / as_real(sample.value - anchor_.value);
  };
  const double bend =
      (slope_to(samples[1]) - slope_to(samples[2])) / as_real(samples[1].value - samples[2].value);
  const double slope = slope_to(samples[1]) - (bend * as_real(anchor_.value + samples[1].value));
  if (bend < 0 || slope + (2 * bend * as_real(anchor_.value)) < 0) return false;
  first_ = {.power = 2};
  second_ = no_axis;
  scale_ = bend;
  added_scale_ = slope;
  return true;
}

/// A constant plus a line, or plus a square if the size grows clearly faster than the value.
void SizeLaw::fit_power(const SizeSample& other) {
  const double exponent = std::log(as_real(other.size) / as_real(anchor_.size)) /
                          std::log(as_real(other.value) / as_real(anchor_.value));
  first_ = {.power = exponent > 1.4 ? 2 : 1};
  second_ = no_axis;
  const double units = product_at(other.value) - product_at(anchor_.value);
  scale_ = units == 0 ? 0 : std::max(as_real(other.size - anchor_.size) / units, 0.0);
}

double SizeLaw::product_at(std::int64_t value) const {
  return first_.at(value) * second_.at(value);
}

}  // namespace lowtide::fit::prediction
