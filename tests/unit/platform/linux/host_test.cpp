#include <doctest/doctest.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "platform/linux/cgroup.h"
#include "platform/linux/footprint.h"
#include "platform/linux/machine.h"
#include "platform/linux/nvml.h"
#include "platform/linux/process.h"
#include "support/native/fake_root.h"

namespace lowtide::host {
namespace {

CgroupLimit limit_of(const FakeRoot& root) {
  const auto cgroup = Cgroup::of(root.path(), 7);
  return cgroup ? cgroup->read().value_or(CgroupLimit{}) : CgroupLimit{.limit = -1};
}

}  // namespace

TEST_CASE("a process's name may look like the fields after it") {
  const FakeRoot root;
  root.set({.pid = 7, .parent = 3, .forked = true, .name = "a) Z 9 (b"});
  const auto identity = read_identity(root.path(), 7).value_or(Identity{});
  CHECK(identity.name == "a) Z 9 (b");
  CHECK(identity.parent == 3);
  CHECK(identity.forked);
  CHECK_FALSE(identity.dead);
  CHECK_FALSE(read_identity(root.path(), 8));
}

TEST_CASE("a sandbox's short status leaves the rest unknown") {
  const FakeRoot root;
  root.write("proc/7/status", "VmSize:\t900 kB\nVmRSS:\t100 kB\n");
  const auto status = read_status(root.path(), 7).value_or(Status{});
  CHECK(status.rss.total() == 100 * KiB);
  CHECK_FALSE(status.swap);
  CHECK_FALSE(status.high_water);
}

TEST_CASE("a footprint splits RSS, PSS and USS by what backs the pages") {
  const FakeRoot root;
  const auto mapping = [](const char* file, int rss, int pss, int clean, int dirty, int anonymous) {
    return fmt::format(
        "7f00-7f10 rw-p 00000000 {}\nRss: {} kB\nPss: {} kB\nPrivate_Clean: {} kB\n"
        "Private_Dirty: {} kB\nAnonymous: {} kB\nVmFlags: rd wr\n",
        file, rss, pss, clean, dirty, anonymous);
  };
  root.write("proc/7/smaps", mapping("00:00 0", 100, 60, 0, 20, 100) +
                                 mapping("00:1a 5 /dev/shm/held (deleted)", 40, 20, 0, 0, 0) +
                                 mapping("00:1a 6 /dev/shm/other", 10, 10, 0, 10, 0) +
                                 mapping("fe:00 9 /lib/a b.so", 30, 30, 22, 8, 8));
  const dev_t tmpfs = makedev(0, 26);
  const auto footprint = read_footprint(root.path(), 7, {tmpfs}, {{{tmpfs, 5}, 40 * KiB}});
  CHECK(footprint.rss == MemorySplit{108 * KiB, 50 * KiB, 22 * KiB});
  CHECK(footprint.pss == MemorySplit{68 * KiB, 30 * KiB, 22 * KiB});
  CHECK(footprint.uss == MemorySplit{28 * KiB, 10 * KiB, 22 * KiB});
  CHECK(footprint.unheld_shared == 10 * KiB);
  CHECK_THROWS_AS(read_footprint(root.path(), 8, {}, {}), SystemError);
}

TEST_CASE("the page cache leaves out shared memory, and what is absent is unknown") {
  const FakeRoot root;
  root.write("proc/meminfo", "MemTotal: 100 kB\nCached: 30 kB\nShmem: 10 kB\n");
  CHECK(Machine(root.path()).memory().page_cache == 20 * KiB);
  CHECK_FALSE(Machine(root.path()).memory().available);
  CHECK_FALSE(Machine(root.path()).pressure());

  root.write("proc/pressure/memory",
             "some avg10=12.50 avg60=1.00 avg300=0.00 total=9\n"
             "full avg10=3.25 avg60=1.00 avg300=0.00 total=9\n");
  const auto pressure = Machine(root.path()).pressure().value_or(Pressure{});
  CHECK(pressure.some == 12.5);
  CHECK(pressure.full == 3.25);
}

TEST_CASE("cgroup v2 takes the lowest limit and the least headroom, from any level") {
  const FakeRoot root;
  root.write("proc/7/cgroup", "0::/slurm/job/step\n");
  root.write("proc/self/mountinfo", "1 0 0:9 / /sys/my\\040cgroup rw shared:4 - cgroup2 none rw\n");
  root.write("sys/my cgroup/slurm/job/step/memory.max", "max\n");
  CHECK(limit_of(root).limit == 0);

  const auto level = [&](const fs::path& name, int limit, int usage) {
    root.write("sys/my cgroup" / name / "memory.max", std::to_string(limit) + "\n");
    root.write("sys/my cgroup" / name / "memory.current", std::to_string(usage) + "\n");
    root.write("sys/my cgroup" / name / "memory.stat", "anon 1\nfile 50\nshmem 20\n");
  };
  level("slurm", 1000, 990);
  level("slurm/job", 400, 200);
  CHECK(limit_of(root).limit == 400);
  CHECK(limit_of(root).headroom == 40);
  CHECK(limit_of(root).page_cache == 30);
}

TEST_CASE("on a hybrid host cgroup v1 wins, and tells of ancestors above a container's mount") {
  const FakeRoot root;
  root.write("proc/7/cgroup", "4:memory:/docker/abc\n0::/\n");
  root.write("proc/self/mountinfo",
             "1 0 0:8 / /sys/unified rw - cgroup2 none rw\n"
             "2 0 0:9 /docker/abc /sys/memory rw - cgroup cgroup rw,memory\n");
  root.write("sys/unified/memory.max", "5\n");
  root.write("sys/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/memory/memory.stat", "hierarchical_memory_limit 9223372036854771712\n");
  CHECK(limit_of(root).limit == 0);

  root.write("sys/memory/memory.stat", "hierarchical_memory_limit 700\ntotal_cache 100\n");
  root.write("sys/memory/memory.usage_in_bytes", "300\n");
  CHECK(limit_of(root).limit == 700);
  CHECK(limit_of(root).headroom == 500);

  root.write("proc/7/cgroup", "4:memory:/elsewhere\n");
  CHECK_FALSE(Cgroup::of(root.path(), 7));
}

TEST_CASE("a missing or wrong NVML is an error with the reason") {
  CHECK_THROWS_WITH(Nvml("libno-such-library.so"), "NVML is not installed");
  CHECK_THROWS_WITH(Nvml("libm.so.6"), "NVML has no nvmlInit_v2");
}

}  // namespace lowtide::host
