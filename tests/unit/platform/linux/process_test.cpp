#include <doctest/doctest.h>

#include "platform/process.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("a process's name may look like the fields after it") {
  const FakeRoot root;
  root.set({.pid = 7, .parent = 3, .forked = true, .name = "a) Z 9 (b"});
  const auto info = root.process(7).info().value_or(ProcessInfo{});
  CHECK(info.name == "a) Z 9 (b");
  CHECK(info.parent == 3);
  CHECK(info.forked);
  CHECK_FALSE(info.is_zombie);
  CHECK_FALSE(root.process(8).info());
}

TEST_CASE("a sandbox's short status leaves the rest unknown") {
  const FakeRoot root;
  root.write("proc/7/status", "VmSize:\t900 kB\nVmRSS:\t100 kB\n");
  const auto memory = root.process(7).memory().value_or(ProcessMemory{});
  CHECK(memory.rss.total() == 100 * KiB);
  CHECK_FALSE(memory.swap);
  CHECK_FALSE(memory.high_water);
}

}  // namespace lowtide
