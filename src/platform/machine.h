#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/os.h"
#include "base/units.h"
#include "platform/process.h"

namespace lowtide {

extern const Os this_os;

struct SystemInfo {
  std::optional<std::string> host_name;
  std::optional<std::string> kernel;   // its release
  std::optional<std::string> glibc;    // its version
  std::optional<std::string> boot_id;  // differs after every reboot
  std::int64_t cpus = 0;
  bool in_pid_namespace = false;  // so our pids differ from those that the kernel logs
};

SystemInfo read_system_info(const std::filesystem::path& root = system_root);

/// The size of all pages that have been freed since boot. Empty where the system keeps no count.
std::optional<Bytes> read_freed_bytes(const std::filesystem::path& root = system_root);

/// Windows grants an allocation only if RAM or a page file could hold it, used or not.
struct Commit {
  Bytes charge = 0;     // granted to all processes
  Bytes limit = 0;      // RAM and the page files
  Bytes max_limit = 0;  // once the page files have grown as far as they may

  [[nodiscard]] Bytes headroom() const { return max_limit - charge; }
};

struct MachineMemory {
  std::optional<Bytes> total;
  std::optional<Bytes> available;
  std::optional<Bytes> anonymous;
  std::optional<Bytes> shared;
  std::optional<Bytes> page_cache;  // without shared memory, which the kernel counts as cache
  std::optional<Bytes> swap_total;
  std::optional<Bytes> swap_free;
  std::optional<Commit> commit;
};

/// The percentage of the last ten seconds in which some, or all, tasks waited for memory.
struct MemoryPressure {
  double some = 0;
  double full = 0;
};

struct SpaceUsage {
  Bytes size = 0;
  Bytes used = 0;
};

/// Readings of the whole machine, each cheap enough for every tick.
class Machine {
 public:
  explicit Machine(const std::filesystem::path& root = system_root);

  [[nodiscard]] MachineMemory memory() const;
  [[nodiscard]] std::optional<MemoryPressure> pressure() const;

  /// The space for named shared memory, through which loader workers send batches: /dev/shm.
  [[nodiscard]] std::optional<SpaceUsage> shared_memory_space() const;

  /// Changes whenever a process or a thread starts.
  [[nodiscard]] std::optional<std::int64_t> newest_pid() const;

 private:
  struct Native;
  std::shared_ptr<const Native> native_;
};

struct GroupLimit {
  Bytes limit = 0;                  // the lowest among the group and its ancestors
  std::optional<Bytes> headroom;    // the least at any level, where siblings count too
  std::optional<Bytes> page_cache;  // of the level that sets `limit`
};

/// Processes whose memory the system counts and limits together: a cgroup on Linux. Read-only.
class MemoryGroup {
 public:
  /// Empty if the process has no group that is visible from here.
  static std::optional<MemoryGroup> of(const Process& process);

  /// Works even for a group that is not visible.
  static std::optional<std::string> name_of(const Process& process);

  /// Empty if no level is limited.
  [[nodiscard]] std::optional<GroupLimit> read_limit() const;

  /// Likewise for the size above which the group is slowed down, and not killed: memory.high.
  [[nodiscard]] std::optional<GroupLimit> read_throttling_limit() const;

  /// Of the group's own tasks, unlike the machine's figure.
  [[nodiscard]] std::optional<MemoryPressure> pressure() const;

 private:
  struct Native;
  std::shared_ptr<const Native> native_;
};

}  // namespace lowtide
