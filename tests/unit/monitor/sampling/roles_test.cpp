#include <doctest/doctest.h>

#include "monitor/sampling/roles.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("with no probe, workers are known by name and the trainer by its workers") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = GiB});
  root.set({.pid = 11, .parent = 10, .anonymous = MiB});
  ProcessTree tree(root.process(10), std::nullopt, {});
  tree.discover(1);
  assign_roles(tree.processes(), {});
  CHECK(tree.processes().at(10).role == Role::trainer);

  root.set({.pid = 12, .parent = 11, .name = "pt_data_worker"});
  tree.discover(1);
  assign_roles(tree.processes(), {});
  CHECK(tree.processes().at(10).role == Role::other);
  CHECK(tree.processes().at(11).role == Role::trainer);
  CHECK(tree.processes().at(12).role == Role::worker);

  root.write("proc/11/cmdline", "from multiprocessing.forkserver import main; main(3, 4)");
  tree.refresh_status();
  assign_roles(tree.processes(), {});
  CHECK(tree.processes().at(10).role == Role::trainer);
  CHECK(tree.processes().at(11).role == Role::other);
}

}  // namespace lowtide
