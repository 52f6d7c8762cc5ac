#include "monitor/runs/header.h"

#include <gnu/libc-version.h>
#include <unistd.h>

#include "monitor/recording/secrets.h"
#include "platform/clock.h"
#include "platform/linux/machine.h"

namespace lowtide {
namespace {

constexpr std::size_t longest_command = std::size_t{64} * 1024;

std::vector<std::string> shortened(std::vector<std::string> command) {
  std::size_t room = longest_command;
  for (std::size_t at = 0; at < command.size(); ++at) {
    if (command[at].size() >= room) {
      command[at] = command[at].substr(0, room) + "...";
      command.resize(at + 1);
    } else {
      room -= command[at].size() + 1;
    }
  }
  return command;
}

}  // namespace

Header make_header(Pid pid, const std::vector<std::string>& command,
                   const std::vector<std::string>& environment) {
  const host::Machine machine("/");
  const auto memory = machine.memory();
  Header header{.lowtide = LOWTIDE_VERSION,
                .started = format_now("%FT%TZ", ::gmtime_r),
                .pid = pid,
                .command = shortened(mask_secrets(command)),
                .settings = memory_settings(environment),
                .system = {{"glibc", ::gnu_get_libc_version()}},
                .cpus = ::sysconf(_SC_NPROCESSORS_ONLN),
                .memory = memory.total,
                .swap = memory.swap_total};
  if (const auto dev_shm = machine.dev_shm()) header.dev_shm = dev_shm->size;
  for (const auto& [name, setting] :
       {std::pair("host", "hostname"), {"kernel", "osrelease"}, {"boot_id", "random/boot_id"}}) {
    if (const auto value = machine.kernel_setting(setting)) header.system[name] = *value;
  }
  return header;
}

}  // namespace lowtide
