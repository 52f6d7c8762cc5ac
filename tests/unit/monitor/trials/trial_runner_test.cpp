#include <doctest/doctest.h>

#include "base/error.h"
#include "monitor/trials/trial_runner.h"
#include "support/native/fake_root.h"

namespace lowtide::trials {

TEST_CASE("the default limit leaves room on the machine, and in the cgroup") {
  const FakeRoot root;
  CHECK_THROWS_AS(default_memory_limit(root.process(7)), Error);
  root.write("proc/meminfo", "MemTotal: 33554432 kB\nMemAvailable: 16777216 kB\n");
  CHECK(default_memory_limit(root.process(7)) == 14 * GiB);

  root.write("proc/7/cgroup", "0::/job\n");
  root.write("proc/self/mountinfo", "1 0 0:9 / /sys/cgroup rw - cgroup2 none rw\n");
  root.write("sys/cgroup/job/memory.max", std::to_string(4 * GiB));
  root.write("sys/cgroup/job/memory.current", std::to_string(GiB));
  root.write("sys/cgroup/job/memory.stat", "anon 1\nfile 0\nshmem 0\n");
  CHECK(default_memory_limit(root.process(7)) == 2560 * MiB);
}

}  // namespace lowtide::trials
