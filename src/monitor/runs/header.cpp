#include "monitor/runs/header.h"

#include "monitor/recording/secrets.h"
#include "platform/clock.h"
#include "platform/machine.h"

namespace lowtide {
namespace {

constexpr std::size_t max_command_length = std::size_t{64} * 1024;

std::vector<std::string> truncated(std::vector<std::string> command) {
  std::size_t remaining = max_command_length;
  for (std::size_t i = 0; i < command.size(); ++i) {
    if (command[i].size() >= remaining) {
      command[i] = command[i].substr(0, remaining) + "...";
      command.resize(i + 1);
    } else {
      remaining -= command[i].size() + 1;
    }
  }
  return command;
}

}  // namespace

Header make_header(Pid pid, const std::vector<std::string>& command,
                   const std::vector<std::string>& environment) {
  const Machine machine;
  const MachineMemory memory = machine.memory();
  const SystemInfo system = read_system_info();
  Header header{.lowtide = LOWTIDE_VERSION,
                .started = format_now("%FT%TZ", TimeZone::utc),
                .pid = pid,
                .command = truncated(mask_secrets(command)),
                .settings = memory_settings(environment),
                .cpus = system.cpus,
                .memory = memory.total,
                .swap = memory.swap_total};
  if (const auto space = machine.shared_memory_space()) header.dev_shm = space->size;
  if (system.glibc) header.system["glibc"] = *system.glibc;
  if (system.host_name) header.system["host"] = *system.host_name;
  if (system.kernel) header.system["kernel"] = *system.kernel;
  if (system.boot_id) header.system["boot_id"] = *system.boot_id;
  return header;
}

}  // namespace lowtide
