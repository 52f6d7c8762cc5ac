#include "platform/machine.h"

#include <gnu/libc-version.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "platform/linux/procfs.h"

namespace lowtide {

const Os this_os = Os::linux;

SystemInfo read_system_info(const fs::path& root) {
  const auto setting = [&](const char* name) {
    const auto text = read_file(root / "proc/sys/kernel" / name);
    return text ? std::optional<std::string>(trim(*text)) : std::nullopt;
  };
  constexpr const char* initial_pid_namespace = "pid:[4026531836]";  // PROC_PID_INIT_INO
  std::error_code error;
  const auto pid_namespace = fs::read_symlink(root / "proc/self/ns/pid", error);
  return {.host_name = setting("hostname"),
          .kernel = setting("osrelease"),
          .glibc = ::gnu_get_libc_version(),
          .boot_id = setting("random/boot_id"),
          .cpus = ::sysconf(_SC_NPROCESSORS_ONLN),
          .in_pid_namespace = !error && pid_namespace != initial_pid_namespace};
}

std::optional<Bytes> read_freed_bytes(const fs::path& root) {
  const Bytes page_bytes = ::sysconf(_SC_PAGESIZE);
  const auto pages = keyed_number(read_or_empty(root / "proc/vmstat"), "pgfree").value_or(0);
  if (pages <= 0 || pages > INT64_MAX / page_bytes) return std::nullopt;
  return pages * page_bytes;
}

/// The files stay open, which makes each reading a single system call.
struct Machine::Native {
  explicit Native(const fs::path& root)
      : meminfo(root / "proc/meminfo", OpenMode::read),
        loadavg(root / "proc/loadavg", OpenMode::read),
        pressure(root / "proc/pressure/memory", OpenMode::read),
        dev_shm(root / "dev/shm") {}

  File meminfo;
  File loadavg;
  File pressure;
  fs::path dev_shm;
};

Machine::Machine(const fs::path& root) : native_(std::make_shared<Native>(root)) {}

MachineMemory Machine::memory() const {
  const auto text = reread(native_->meminfo);
  MachineMemory memory{
      .total = keyed_number(text, "MemTotal:"),
      .available = keyed_number(text, "MemAvailable:"),
      .anonymous = keyed_number(text, "AnonPages:"),
      .shared = keyed_number(text, "Shmem:"),
      .swap_total = keyed_number(text, "SwapTotal:"),
      .swap_free = keyed_number(text, "SwapFree:"),
  };
  const auto cached = keyed_number(text, "Cached:");
  if (cached && memory.shared) memory.page_cache = std::max<Bytes>(*cached - *memory.shared, 0);
  // gVisor keeps no lists of pages, and gives one figure for both, shared memory included.
  if (memory.anonymous && memory.shared && keyed_number(text, "Inactive(anon):") == 0 &&
      keyed_number(text, "Active(anon):") == memory.anonymous) {
    memory.anonymous = std::max<Bytes>(*memory.anonymous - *memory.shared, 0);
  }
  return memory;
}

std::optional<MemoryPressure> Machine::pressure() const {
  return parse_pressure(reread(native_->pressure));
}

std::optional<SpaceUsage> Machine::shared_memory_space() const {
  struct statvfs mount{};
  if (::statvfs(native_->dev_shm.c_str(), &mount) != 0) return std::nullopt;
  // gVisor describes a mount that has no set size as boundless and empty.
  if (mount.f_blocks * mount.f_frsize > static_cast<std::uint64_t>(max_bytes)) return std::nullopt;
  return SpaceUsage{.size = static_cast<Bytes>(mount.f_blocks * mount.f_frsize),
                    .used = static_cast<Bytes>((mount.f_blocks - mount.f_bfree) * mount.f_frsize)};
}

std::optional<std::int64_t> Machine::newest_pid() const {
  const auto text = reread(native_->loadavg);
  const auto words = split(text);
  if (words.size() < 5 || words[4] == "0") return std::nullopt;  // sandboxes fake this file
  return parse_integer(words[4]);
}

}  // namespace lowtide
