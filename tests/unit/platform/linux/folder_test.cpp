#include "platform/folder.h"

#include <doctest/doctest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("a folder on tmpfs or ramfs is in memory") {
  constexpr int cannot_mount = 2;
  const FakeRoot folder;
  for (const char* type : {"tmpfs", "ramfs"}) {
    CAPTURE(std::string(type));
    const pid_t child = ::fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      // The mount exists only in the child's own namespace.
      if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 ||
          ::mount("none", folder.path().c_str(), type, 0, nullptr) != 0) {
        ::_exit(cannot_mount);
      }
      ::_exit(is_in_memory(folder.path()) ? 0 : 1);
    }
    int status = 0;
    REQUIRE(::waitpid(child, &status, 0) == child);
    if (WEXITSTATUS(status) == cannot_mount) {
      MESSAGE("not checked: this system does not let a user mount it");
    } else {
      CHECK(status == 0);
    }
  }
}

TEST_CASE("another file system is not in memory, and a missing folder is an error") {
  CHECK_FALSE(is_in_memory("/proc"));
  CHECK_THROWS_AS(is_in_memory("/proc/missing"), SystemError);
}

}  // namespace lowtide
