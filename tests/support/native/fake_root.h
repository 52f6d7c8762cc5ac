#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "base/units.h"
#include "platform/file.h"
#include "platform/process.h"

namespace lowtide {

struct FakeProcess {
  Pid pid = 0;
  Pid parent = 1;
  bool forked = false;
  Bytes anonymous = 0;
  Bytes file = 0;
  Bytes high_water = 0;
  std::string name = "python";
};

/// A temporary folder in which to lay out /proc and /sys.
class FakeRoot {
 public:
  FakeRoot() {
    std::string name = fs::temp_directory_path() / "lowtide-test-XXXXXX";
    path_ = ::mkdtemp(name.data());
  }
  FakeRoot(const FakeRoot&) = delete;
  FakeRoot& operator=(const FakeRoot&) = delete;
  ~FakeRoot() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] Process process(Pid pid) const { return Process(pid, path_); }

  void write(const fs::path& name, const std::string& text) const {
    fs::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name) << text;
  }

  /// Starts the process, or replaces its readings.
  void set(const FakeProcess& process) const {
    const auto folder = fs::path("proc") / std::to_string(process.pid);
    const Bytes page = ::sysconf(_SC_PAGESIZE);
    const Bytes rss = process.anonymous + process.file;
    write(folder / "stat", fmt::format("{} ({}) S {} 1 1 0 -1 {} 0", process.pid, process.name,
                                       process.parent, process.forked ? 0x400040 : 0x400000));
    write(folder / "statm",
          fmt::format("9999999 {} {} 1 0 1 0\n", rss / page, process.file / page));
    write(folder / "status",
          fmt::format("VmHWM:\t{} kB\nVmRSS:\t{} kB\nRssAnon:\t{} kB\nRssFile:\t{} kB\n"
                      "RssShmem:\t0 kB\nVmSwap:\t0 kB\n",
                      std::max(process.high_water, rss) / KiB, rss / KiB, process.anonymous / KiB,
                      process.file / KiB));
  }

  /// Zeroes `statm` first, for a gauge that holds the file open.
  void end(Pid pid) const {
    write(fmt::format("proc/{}/statm", pid), "0 0 0 0 0 0 0\n");
    fs::remove_all(path_ / "proc" / std::to_string(pid));
  }

 private:
  fs::path path_;
};

}  // namespace lowtide
