#include "base/text.h"
#include "monitor/sampling/process_tree.h"
#include "platform/linux/oom/log_parser.h"
#include "platform/machine.h"
#include "platform/oom_kills.h"
#include "platform/process.h"
#include "support/native/fake_root.h"
#include "target.h"

namespace lowtide::fuzzing {
namespace {

/// A fake root in which every file that the watcher reads, for pid 7, is a link to the input.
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
  OomLogParser log;
  for (const auto line : split(input, "\n")) {
    log.read(parse_kernel_record(line, 0).value_or(parse_journal_line(line)));
  }
  for (const auto& kill : log.take_kills())
    require(!kill.lines.empty() && kill.bytes.value_or(0) >= 0);
}

}  // namespace

void test_input(std::string_view input) {
  read_as_logs(input);
  const Process process(7, root_of(file_with(input)));
  const Machine machine(process.root());
  std::ignore = machine.memory();
  std::ignore = machine.pressure();
  std::ignore = machine.newest_pid();
  std::ignore = read_freed_bytes(process.root());
  std::ignore = RssGauge(process).read();
  std::ignore = process.memory().value_or(ProcessMemory{}).rss.total();
  std::ignore = process.info();
  std::ignore = process.io_bytes();
  std::ignore = process.descriptor_limit();
  std::ignore = read_launch_rank(process);
  if (const auto group = MemoryGroup::of(process)) std::ignore = group->read_limit();
  OomCounter(process).take_new_kills();
  std::ignore = PageCounter(process, {}).read(process);
}

}  // namespace lowtide::fuzzing
