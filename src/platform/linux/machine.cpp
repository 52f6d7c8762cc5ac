#include "platform/linux/machine.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "base/text.h"

namespace lowtide::host {

Machine::Machine(fs::path root)
    : root_(std::move(root)),
      meminfo_(open_for_reading(root_ / "proc/meminfo")),
      loadavg_(open_for_reading(root_ / "proc/loadavg")),
      pressure_(open_for_reading(root_ / "proc/pressure/memory")) {}

MachineMemory Machine::memory() const {
  const auto text = reread(meminfo_).value_or("");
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
  return memory;
}

std::optional<Pressure> Machine::pressure() const {
  return parse_pressure(reread(pressure_).value_or(""));
}

std::optional<Pressure> parse_pressure(std::string_view text) {
  // "some avg10=0.00 avg60=0.00 avg300=0.00 total=0", then the same for "full"
  const auto words = split(text, " =\n");
  if (words.size() < 12) return std::nullopt;
  const auto some = parse_decimal(words[2]);
  const auto full = parse_decimal(words[11]);
  if (!some || !full) return std::nullopt;
  return Pressure{*some, *full};
}

std::optional<Capacity> Machine::dev_shm() const {
  struct statvfs mount{};
  if (::statvfs((root_ / "dev/shm").c_str(), &mount) != 0) return std::nullopt;
  return Capacity{.size = static_cast<Bytes>(mount.f_blocks * mount.f_frsize),
                  .used = static_cast<Bytes>((mount.f_blocks - mount.f_bfree) * mount.f_frsize)};
}

std::optional<std::int64_t> Machine::newest_pid() const {
  const auto text = reread(loadavg_).value_or("");
  const auto words = split(text);
  if (words.size() < 5 || words[4] == "0") return std::nullopt;  // sandboxes make this file up
  return parse_integer(words[4]);
}

std::optional<std::string> Machine::kernel_setting(const fs::path& name) const {
  const auto text = read_file(root_ / "proc/sys/kernel" / name);
  if (!text) return std::nullopt;
  return std::string(trim(*text));
}

}  // namespace lowtide::host
