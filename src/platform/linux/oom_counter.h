#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "platform/file.h"

namespace lowtide::host {

/// The count in a cgroup's memory.events or memory.oom_control, or in /proc/vmstat.
std::optional<std::int64_t> read_kill_count(const fs::path& file);

/// The kernel's count of OOM kills, which anyone may read: that of a process's own cgroup or,
/// failing that, the whole machine's. Either takes in the kills of neighbours.
class OomCounter {
 public:
  /// A cgroup that has come up against its limit.
  struct Culprit {
    fs::path cgroup;
    Bytes limit = 0;
    bool is_certain = false;  // v1 counts the times that dropping file cache was enough, too
  };

  OomCounter(const fs::path& root, Pid pid);

  /// The kills since the last call. A cgroup's count takes one system call.
  std::int64_t advance();

  /// The deepest that has done so since the last call.
  std::optional<Culprit> take_culprit();

  [[nodiscard]] const fs::path& file() const { return file_; }
  [[nodiscard]] std::optional<std::int64_t> count() const { return count_; }
  [[nodiscard]] bool is_of_a_cgroup() const { return static_cast<bool>(events_); }
  [[nodiscard]] bool kills_whole_group() const;

  /// The lowest on the way to the root.
  [[nodiscard]] std::optional<Bytes> limit() const;

 private:
  struct Level {
    fs::path folder;
    fs::path name;
    std::optional<std::int64_t> failures;
  };

  [[nodiscard]] std::optional<std::int64_t> failures_of(const Level& level) const;
  [[nodiscard]] std::optional<Bytes> limit_of(const Level& level) const;

  bool unified_ = true;
  std::vector<Level> levels_;  // from the process's own group upwards
  fs::path file_;
  Fd events_;
  std::optional<std::int64_t> count_;
};

}  // namespace lowtide::host
