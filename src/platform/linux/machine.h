#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/units.h"
#include "platform/file.h"

namespace lowtide::host {

struct MachineMemory {
  std::optional<Bytes> total;
  std::optional<Bytes> available;
  std::optional<Bytes> anonymous;
  std::optional<Bytes> shared;
  std::optional<Bytes> page_cache;  // without shared memory, which the kernel counts as cache
  std::optional<Bytes> swap_total;
  std::optional<Bytes> swap_free;
};

/// The percentage of the last ten seconds in which some, or all, tasks waited for memory.
struct Pressure {
  double some = 0;
  double full = 0;
};

/// From /proc/pressure/memory, or a cgroup's memory.pressure.
std::optional<Pressure> parse_pressure(std::string_view text);

struct Capacity {
  Bytes size = 0;
  Bytes used = 0;
};

class Machine {
 public:
  explicit Machine(fs::path root);

  [[nodiscard]] MachineMemory memory() const;
  [[nodiscard]] std::optional<Pressure> pressure() const;
  [[nodiscard]] std::optional<Capacity> dev_shm() const;

  /// Changes whenever a process or a thread starts.
  [[nodiscard]] std::optional<std::int64_t> newest_pid() const;

  /// A one-line file under /proc/sys/kernel, such as "osrelease".
  [[nodiscard]] std::optional<std::string> kernel_setting(const fs::path& name) const;

 private:
  fs::path root_;
  Fd meminfo_;
  Fd loadavg_;
  Fd pressure_;
};

}  // namespace lowtide::host
