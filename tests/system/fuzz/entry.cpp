#include <cstdint>

#include "base/error.h"
#include "target.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    lowtide::fuzzing::test_input({reinterpret_cast<const char*>(data), size});
  } catch (const lowtide::Error&) {
    return 0;  // refused, as bad input should be
  }
  return 0;
}
