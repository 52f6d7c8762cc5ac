#include "monitor/sampling/page_scan.h"

#include <doctest/doctest.h>

#include "monitor/sampling/page_scan_planner.h"
#include "support/native/fake_root.h"

namespace lowtide {
namespace {

/// The share of a core that page scans take in a day, on a machine whose other jobs never stop
/// growing.
double page_scan_share(Bytes rss, Bytes correction) {
  PageScanPlanner planner;
  Seconds spent = 0;
  constexpr int seconds = 86400;
  for (int second = 0; second < seconds; ++second) {
    const PageScanPlanner::Inputs inputs{.now = static_cast<Seconds>(second),
                                         .at_epoch_end = true,
                                         .rss = rss,
                                         .estimate = GiB,
                                         .uncertain = max_bytes,
                                         .on_machine = second * GiB};
    if (!planner.should_scan(inputs)) continue;
    const Seconds cost = 0.01 * static_cast<double>(rss) / GiB;
    planner.on_scan_finished(inputs, cost, correction);
    spent += cost;
  }
  return spent / seconds;
}

}  // namespace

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

TEST_CASE("pages that are copied during a page scan call for another") {
  PageScanPlanner planner;
  PageScanPlanner::Inputs inputs{.now = 1,
                                 .at_epoch_end = true,
                                 .estimate = GiB,
                                 .uncertain = max_bytes,
                                 .on_machine = 2 * GiB};
  REQUIRE(planner.should_scan(inputs));
  inputs.on_machine = (2 * GiB) + (200 * MiB);
  planner.on_scan_finished(inputs, 0.01, 0);
  CHECK(planner.has_drifted(inputs));
}

TEST_CASE("page scans keep to their share of a core, at any size") {
  for (const Bytes rss : {GiB, 80 * GiB, 2000 * GiB}) {
    CHECK(page_scan_share(rss, GiB) < 0.0031);
    CHECK(page_scan_share(rss, GiB) > 0.002);
  }
  CHECK(page_scan_share(GiB, 0) < 0.0015);  // those that correct nothing become rare
}

TEST_CASE("other jobs' memory calls for no page scan where forks share next to nothing") {
  PageScanPlanner planner;
  PageScanPlanner::Inputs inputs{.now = 1,
                                 .estimate = 8 * GiB,
                                 .last_fork = 0.5,
                                 .uncertain = 50 * MiB,
                                 .on_machine = 9 * GiB};
  REQUIRE(planner.should_scan(inputs));
  inputs.on_machine = 12 * GiB;
  CHECK(planner.has_drifted(inputs));  // what they share is still a guess
  planner.on_scan_finished(inputs, 0.1, 0);
  CHECK_FALSE(planner.has_drifted(inputs));
  inputs.uncertain = GiB;
  CHECK(planner.has_drifted(inputs));
}

TEST_CASE("hundreds of forks that copy pages are scanned at once, and then within their share") {
  PageScanPlanner planner;
  constexpr Seconds cost = 6;
  std::vector<int> times;
  for (int second = 0; second < 3600; ++second) {
    const PageScanPlanner::Inputs inputs{.now = static_cast<Seconds>(second),
                                         .rss = 600 * GiB,
                                         .estimate = 3 * GiB,
                                         .last_fork = 0,
                                         .uncertain = 597 * GiB,
                                         .on_machine = second * GiB,
                                         .process_count = 200};
    if (!planner.should_scan(inputs)) continue;
    planner.on_scan_finished(inputs, cost, GiB);
    times.push_back(second);
  }
  REQUIRE(times.size() > 10);
  CHECK(times.front() < 10);
  CHECK(static_cast<double>(times.size()) * cost / 3600 < 0.025);
}

}  // namespace lowtide
