#include <doctest/doctest.h>

#include "monitor/sampling/process_tree.h"
#include "support/native/fake_root.h"

namespace lowtide {
namespace {

constexpr Pid watcher = 5;

Bytes refreshed_total(ProcessTree& tree) {
  tree.discover(1);
  tree.refresh_rss();
  Bytes total = 0;
  for (const auto& [pid, process] : tree.processes()) total += process.own_anonymous();
  tree.update_peaks(total);
  return total;
}

PageCounts anonymous_pages(Bytes rss, Bytes pss, Bytes uss) {
  return {{rss}, {pss}, {uss}};
}

}  // namespace

TEST_CASE("the tree takes descendants and orphans, whatever their pids, and nobody else") {
  const FakeRoot root;
  for (const auto& [pid, parent] :
       {std::pair(900, watcher), {901, watcher}, {30, 900}, {20, 30}, {40, watcher}, {50, 1}}) {
    root.set({.pid = pid, .parent = parent, .anonymous = MiB});
  }
  ProcessTree tree(root.process(900), watcher, {901});
  CHECK(refreshed_total(tree) == 4 * MiB);
  CHECK(tree.ancestors_of(20) == std::vector<Pid>{30, 900});
}

TEST_CASE("pages shared through fork count once") {
  const FakeRoot root;
  root.set({.pid = 10, .parent = watcher, .anonymous = 900 * MiB});
  ProcessTree tree(root.process(10), watcher, {});
  for (const Pid pid : {11, 12}) root.set({pid, 10, true, 900 * MiB});
  REQUIRE(refreshed_total(tree) == 900 * MiB);

  SUBCASE("and what a child allocates adds") {
    root.set({11, 10, true, 1000 * MiB});
    CHECK(refreshed_total(tree) == 1000 * MiB);
  }
  SUBCASE("also for the orphan of a double fork") {
    root.end(11);
    root.end(12);
    refreshed_total(tree);
    root.set({14, watcher, true, 900 * MiB});
    CHECK(refreshed_total(tree) == 900 * MiB);
  }
  SUBCASE("until a child execs") {
    root.set({11, 10, false, 50 * MiB});
    CHECK(refreshed_total(tree) == 950 * MiB);
  }
  SUBCASE("even after the parent has ended") {
    root.end(10);
    CHECK(refreshed_total(tree) == 900 * MiB);
    root.end(11);
    CHECK(refreshed_total(tree) == 900 * MiB);
  }
  SUBCASE("and twice once the parent has rewritten them, which only a page scan shows") {
    const auto child = anonymous_pages(900 * MiB, 450 * MiB, 0);
    tree.calibrate(
        {{10, anonymous_pages(900 * MiB, 900 * MiB, 900 * MiB)}, {11, child}, {12, child}});
    CHECK(refreshed_total(tree) == 1800 * MiB);
    CHECK(tree.processes().at(10).own_anonymous() == 900 * MiB);
  }
}

TEST_CASE("a high-water mark reveals a spike between readings, unless file pages made it") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = 100 * MiB});
  ProcessTree tree(root.process(10), watcher, {});
  refreshed_total(tree);
  root.set({.pid = 10, .anonymous = 100 * MiB, .high_water = 400 * MiB});
  CHECK(tree.refresh_status() == 400 * MiB);

  root.set({.pid = 10, .anonymous = 100 * MiB, .file = 700 * MiB});
  refreshed_total(tree);
  root.set({.pid = 10, .anonymous = 100 * MiB, .high_water = GiB});
  CHECK_FALSE(tree.refresh_status());
}

TEST_CASE("a file that came and went between two readings is no spike") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = 100 * MiB});
  ProcessTree tree(root.process(10), watcher, {});
  Bytes freed = GiB;
  const auto free_pages = [&](Bytes size) {
    freed += size;
    root.write("proc/vmstat", fmt::format("pgfree {}\n", freed / ::sysconf(_SC_PAGESIZE)));
  };
  const auto set_io = [&](Bytes by_calls, Bytes to_storage) {
    root.write("proc/10/io", fmt::format("wchar: {}\nwrite_bytes: {}\n", by_calls, to_storage));
  };
  free_pages(0);
  set_io(0, 0);
  tree.count_freed_pages();
  tree.refresh_status();
  refreshed_total(tree);
  root.set({.pid = 10, .anonymous = 100 * MiB, .high_water = 400 * MiB});

  SUBCASE("a cached file frees nothing, whatever trickles away meanwhile") {
    for (int tick = 0; tick < 20; ++tick) {
      free_pages(50 * MiB);
      tree.count_freed_pages();
    }
    CHECK_FALSE(tree.refresh_status());
  }
  SUBCASE("a temporary file is freed, but was written through its mapping") {
    free_pages(300 * MiB);
    set_io(0, 300 * MiB);
    CHECK_FALSE(tree.refresh_status());
  }
  SUBCASE("a buffer that was saved and freed is a spike") {
    free_pages(300 * MiB);
    set_io(300 * MiB, 300 * MiB);
    CHECK(tree.refresh_status() == 400 * MiB);
  }
  SUBCASE("so is one that was freed some ticks ago") {
    free_pages(300 * MiB);
    tree.count_freed_pages();
    tree.count_freed_pages();
    CHECK(tree.refresh_status() == 400 * MiB);
  }
}

TEST_CASE("with no probe, workers are known by name and the trainer by its workers") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = GiB});
  root.set({.pid = 11, .parent = 10, .anonymous = MiB});
  ProcessTree tree(root.process(10), watcher, {});
  tree.discover(1);
  tree.assign_roles({});
  CHECK(tree.processes().at(10).role == Role::trainer);

  root.set({.pid = 12, .parent = 11, .name = "pt_data_worker"});
  tree.discover(1);
  tree.assign_roles({});
  CHECK(tree.processes().at(10).role == Role::other);
  CHECK(tree.processes().at(11).role == Role::trainer);
  CHECK(tree.processes().at(12).role == Role::worker);

  root.write("proc/11/cmdline", "from multiprocessing.forkserver import main; main(3, 4)");
  tree.refresh_status();
  tree.assign_roles({});
  CHECK(tree.processes().at(10).role == Role::trainer);
  CHECK(tree.processes().at(11).role == Role::other);
}

}  // namespace lowtide
