#include <doctest/doctest.h>

#include "platform/gpu.h"

namespace lowtide {

TEST_CASE("a missing or wrong NVML is an error with the reason") {
  CHECK_THROWS_WITH(Nvml("libno-such-library.so"), "NVML is not installed");
  CHECK_THROWS_WITH(Nvml("libm.so.6"), "NVML has no nvmlInit_v2");
}

}  // namespace lowtide
