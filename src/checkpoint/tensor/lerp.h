#pragma once

#include <cstdint>
#include <span>

#include "checkpoint/tensor/isa.h"
#include "checkpoint/tensor/view.h"

namespace lowtide {

/// A running average of f32 or bf16, whose elements lie side by side, and the values that it
/// follows.
struct Averaged {
  View average;
  View latest;
  /// A bf16 average is rounded up or down at random, or small steps would never move it. Element
  /// `n` draws a function of `seed + n`, so the result does not depend on how the work is cut.
  std::uint32_t seed = 0;
};

/// Moves each average by `weight` of the way to the latest values, as `torch.lerp` does in f32.
void lerp(std::span<const Averaged> tensors, float weight, int threads, Isa isa = best_isa());

}  // namespace lowtide
