#include "checkpoint/tensor/cast.h"

#include <cstring>

#include "checkpoint/tensor/reals.h"

namespace lowtide {
namespace {

#ifdef LOWTIDE_AVX2
/// Returns how many it did.
template <typename From, typename To>
LOWTIDE_AVX2 std::int64_t cast_eights(const std::byte* source, std::byte* target,
                                      std::int64_t count) {
  std::int64_t done = 0;
  for (; done + 8 <= count; done += 8) {
    To::store8(reals::at<To>(target, done), From::load8(reals::at<From>(source, done)));
  }
  return done;
}
#endif

template <typename From, typename To>
void cast_all(const std::byte* source, std::byte* target, std::int64_t count,
              [[maybe_unused]] Isa isa) {
  std::int64_t index = 0;
#ifdef LOWTIDE_AVX2
  if (isa == Isa::avx2) index = cast_eights<From, To>(source, target, count);
#endif
  for (; index < count; ++index) {
    reals::store<To>(target, index, To::narrow(reals::load<From>(source, index)));
  }
}

}  // namespace

void cast(const std::byte* source, Element from, std::byte* target, Element to, std::int64_t count,
          Isa isa) {
  if (from == to) {
    std::memcpy(target, source, static_cast<std::size_t>(count * from.size));
    return;
  }
  reals::visit(from.real, [&]<typename From>(From) {
    reals::visit(to.real, [&]<typename To>(To) { cast_all<From, To>(source, target, count, isa); });
  });
}

}  // namespace lowtide
