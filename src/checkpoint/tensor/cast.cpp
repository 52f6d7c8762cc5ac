#include "checkpoint/tensor/cast.h"

#include <cstring>

#include "checkpoint/tensor/float_formats.h"

namespace lowtide {
namespace {

#ifdef LOWTIDE_AVX2
/// Casts eight elements at a time. Returns the number of elements done.
template <typename From, typename To>
LOWTIDE_AVX2 std::int64_t cast_avx2(const std::byte* source, std::byte* target,
                                    std::int64_t count) {
  std::int64_t done = 0;
  for (; done + 8 <= count; done += 8) {
    To::store8(float_formats::at<To>(target, done),
               From::load8(float_formats::at<From>(source, done)));
  }
  return done;
}
#endif

template <typename From, typename To>
void cast_all(const std::byte* source, std::byte* target, std::int64_t count,
              [[maybe_unused]] Isa isa) {
  std::int64_t index = 0;
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2) index = cast_avx2<From, To>(source, target, count);
#endif
  for (; index < count; ++index) {
    float_formats::store<To>(target, index, To::narrow(float_formats::load<From>(source, index)));
  }
}

}  // namespace

void cast(const std::byte* source, ElementType from, std::byte* target, ElementType to,
          std::int64_t count, Isa isa) {
  if (from == to) {
    std::memcpy(target, source, static_cast<std::size_t>(count * from.size));
    return;
  }
  float_formats::visit(from.float_type, [&]<typename From>(From) {
    float_formats::visit(to.float_type,
                         [&]<typename To>(To) { cast_all<From, To>(source, target, count, isa); });
  });
}

}  // namespace lowtide
