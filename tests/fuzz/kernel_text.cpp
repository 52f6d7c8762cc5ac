#include "../cpp/fake_root.h"
#include "base/text.h"
#include "platform/linux/cgroup.h"
#include "platform/linux/footprint.h"
#include "platform/linux/kernel_log.h"
#include "platform/linux/machine.h"
#include "platform/linux/oom_counter.h"
#include "platform/linux/process.h"
#include "platform/linux/system_journal.h"
#include "target.h"

namespace lowtide::fuzzing {
namespace {

constexpr pid_t pid = 7;

/// Every file that the watcher reads there is the input.
const fs::path& root_of(const fs::path& input) {
  static const FakeRoot root;
  if (fs::exists(root.path() / "proc")) return root.path();
  for (const auto name : split(
           "proc/meminfo proc/loadavg proc/vmstat proc/pressure/memory proc/self/mountinfo "
           "proc/7/stat proc/7/statm proc/7/status proc/7/smaps proc/7/io proc/7/limits "
           "proc/7/environ proc/7/cgroup proc/7/mountinfo sys/fs/cgroup/memory.max "
           "sys/fs/cgroup/memory.current sys/fs/cgroup/memory.stat sys/fs/cgroup/memory.events")) {
    fs::create_directories((root.path() / name).parent_path());
    fs::create_symlink(input, root.path() / name);
  }
  return root.path();
}

void read_as_logs(std::string_view input) {
  host::OomLog log;
  for (const auto line : split(input, "\n")) {
    log.read(host::parse_kernel_record(line, 0).value_or(host::parse_journal_line(line)));
  }
  for (const auto& kill : log.take()) require(!kill.lines.empty() && kill.bytes.value_or(0) >= 0);
}

}  // namespace

void take(std::string_view input) {
  read_as_logs(input);
  const fs::path& root = root_of(file_with(input));
  const host::Machine machine(root);
  std::ignore = machine.memory();
  std::ignore = machine.pressure();
  std::ignore = machine.newest_pid();
  std::ignore = host::ResidentGauge(root, pid).read();
  std::ignore = host::read_status(root, pid).value_or(host::Status{}).rss.total();
  host::read_identity(root, pid);
  host::read_transferred(root, pid);
  host::read_descriptor_limit(root, pid);
  host::read_rank(root, pid);
  if (const auto cgroup = host::Cgroup::of(root, pid)) std::ignore = cgroup->read();
  host::OomCounter(root, pid).advance();
  host::read_footprint(root, pid, host::shared_memory_devices(root, pid), {});
}

}  // namespace lowtide::fuzzing
