#include <doctest/doctest.h>

#include "platform/machine.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("the page cache leaves out shared memory, and what is absent is unknown") {
  const FakeRoot root;
  root.write("proc/meminfo", "MemTotal: 100 kB\nCached: 30 kB\nShmem: 10 kB\n");
  CHECK(Machine(root.path()).memory().page_cache == 20 * KiB);
  CHECK_FALSE(Machine(root.path()).memory().available);
  CHECK_FALSE(Machine(root.path()).pressure());

  root.write("proc/pressure/memory",
             "some avg10=12.50 avg60=1.00 avg300=0.00 total=9\n"
             "full avg10=3.25 avg60=1.00 avg300=0.00 total=9\n");
  const auto pressure = Machine(root.path()).pressure().value_or(MemoryPressure{});
  CHECK(pressure.some == 12.5);
  CHECK(pressure.full == 3.25);
}

}  // namespace lowtide
