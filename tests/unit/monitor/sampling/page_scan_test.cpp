#include <doctest/doctest.h>

#include "monitor/sampling/page_scan.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("shared pages that are mapped during a page scan do not count twice") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = MiB});
  root.write("proc/10/mountinfo", "1 0 0:26 / /dev/shm rw - tmpfs tmpfs rw\n");
  root.write("proc/10/smaps",
             "7f00-7f10 rw-s 00000000 00:1a 5 /dev/shm/a\nRss: 900 kB\nPss: 900 kB\n");
  ProcessTree tree(root.process(10), std::nullopt, {});
  PageScan scan(tree, {});
  REQUIRE(scan.advance());
  CHECK(scan.unheld_shared(tree) == 900 * KiB);
  tree.processes().at(10).memory.rss.shared += 100 * KiB;
  CHECK(scan.unheld_shared(tree) == 800 * KiB);
}

}  // namespace lowtide
