#include <doctest/doctest.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "platform/process.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("page counts split RSS, PSS and USS by what backs the pages") {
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
  root.write("proc/7/mountinfo", "1 0 0:26 / /dev/shm rw - tmpfs tmpfs rw\n");
  const PageCounter counter(root.process(7), {{{makedev(0, 26), 5}, 40 * KiB}});
  const auto pages = counter.read(root.process(7));
  CHECK(pages.rss == MemorySplit{108 * KiB, 50 * KiB, 22 * KiB});
  CHECK(pages.pss == MemorySplit{68 * KiB, 30 * KiB, 22 * KiB});
  CHECK(pages.uss == MemorySplit{28 * KiB, 10 * KiB, 22 * KiB});
  CHECK(pages.unheld_shared == 10 * KiB);
  CHECK_THROWS_AS(std::ignore = counter.read(root.process(8)), SystemError);
}

}  // namespace lowtide
