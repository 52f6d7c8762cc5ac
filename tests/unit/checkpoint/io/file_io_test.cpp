#include "checkpoint/io/file_io.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("a writing thread's error reaches the caller, whether it is writing or finishing") {
  for (const Bytes chunks : {2, 9}) {
    const File full("/dev/full", OpenMode::update);
    ProgressMeter progress;
    const auto write = [&] {
      FileWriter writer(full, "model.pt", 0, progress);
      for (Bytes n = 0; n < chunks; ++n) writer.advance(chunk_size);
      writer.finish({});
    };
    CHECK_THROWS_WITH_AS(write(), "cannot write model.pt: No space left on device", SystemError);
  }
}

}  // namespace lowtide
