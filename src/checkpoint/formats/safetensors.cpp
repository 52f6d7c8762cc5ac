#include "checkpoint/formats/safetensors.h"

#include <algorithm>
#include <array>

namespace lowtide::safetensors {
namespace {

struct Dtype {
  std::string_view name;
  int bits;
};
constexpr auto dtypes = std::to_array<Dtype>(
    {{"BOOL", 8}, {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
     {"I8", 8},   {"F8_E5M2", 8},     {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
     {"I16", 16}, {"F8_E5M2FNUZ", 8}, {"U16", 16},    {"F16", 16},    {"BF16", 16},
     {"I32", 32}, {"U32", 32},        {"F32", 32},    {"C64", 64},    {"F64", 64},
     {"I64", 64}, {"U64", 64}});

}  // namespace

int bits_of(std::string_view dtype) {
  const auto* known = std::ranges::find(dtypes, dtype, &Dtype::name);
  return known == dtypes.end() ? 0 : known->bits;
}

bool shape_fits(const Entry& tensor) {
  Bytes bits = bits_of(tensor.dtype);
  for (const std::int64_t length : tensor.shape) {
    if (length > max_bytes || __builtin_mul_overflow(bits, std::max<Bytes>(length, 1), &bits)) {
      return false;
    }
  }
  return 8 * tensor.size == (std::ranges::count(tensor.shape, 0) > 0 ? 0 : bits);
}

}  // namespace lowtide::safetensors
