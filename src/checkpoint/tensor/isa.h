#pragma once

#include <cstdint>

#ifdef __x86_64__
/// Marks a function that may run only where `best_isa()` is `Isa::avx2`.
#define LOWTIDE_AVX2 [[gnu::target("avx2,f16c,fma,pclmul")]]
#endif

namespace lowtide {

/// The instruction set that a kernel may use. Results do not depend on it.
enum class Isa : std::uint8_t { portable, avx2 };

inline Isa best_isa() {
#ifdef __x86_64__
  // Every processor with these also has F16C, which older compilers cannot test for.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("pclmul")) {
    return Isa::avx2;
  }
#endif
  return Isa::portable;
}

}  // namespace lowtide
