#include "platform/linux/oom_counter.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "platform/linux/cgroup.h"

namespace lowtide::host {
namespace {

std::optional<std::int64_t> number_in(const fs::path& file) {
  return parse_integer(trim(read_file(file).value_or("")));
}

}  // namespace

std::optional<std::int64_t> read_kill_count(const fs::path& file) {
  return keyed_number(read_file(file).value_or(""), "oom_kill");
}

OomCounter::OomCounter(const fs::path& root, Pid pid) : file_(root / "proc/vmstat") {
  const auto cgroup = Cgroup::of(root, pid);
  if (const auto own = read_cgroup_name(root, pid); own && cgroup) {
    unified_ = cgroup->is_unified();
    fs::path name = own->path;
    for (const auto& folder : std::views::reverse(cgroup->levels())) {
      levels_.push_back({folder, std::exchange(name, name.parent_path())});
      levels_.back().failures = failures_of(levels_.back());
    }
  }
  // In v2 the memory controller may reach only as far down as an ancestor.
  for (const Level& level : levels_) {
    const auto file = level.folder / (unified_ ? "memory.events" : "memory.oom_control");
    if (!read_kill_count(file)) continue;
    file_ = file;
    events_ = open_for_reading(file);
    break;
  }
  count_ = read_kill_count(file_);
}

std::int64_t OomCounter::advance() {
  const auto now =
      events_ ? keyed_number(reread(events_).value_or(""), "oom_kill") : read_kill_count(file_);
  if (!now) return 0;
  return std::max<std::int64_t>(*now - std::exchange(count_, now).value_or(*now), 0);
}

std::optional<OomCounter::Culprit> OomCounter::take_culprit() {
  std::optional<Culprit> culprit;
  for (Level& level : levels_) {
    const auto before = std::exchange(level.failures, failures_of(level));
    const auto limit = limit_of(level);
    if (!culprit && limit && level.failures > before) culprit = {level.name, *limit, unified_};
  }
  return culprit;
}

bool OomCounter::kills_whole_group() const {
  return std::ranges::any_of(levels_, [](const Level& level) {
    return number_in(level.folder / "memory.oom.group") == 1;
  });
}

std::optional<Bytes> OomCounter::limit() const {
  std::optional<Bytes> lowest;
  for (const Level& level : levels_) lowest = lesser(lowest, limit_of(level));
  return lowest;
}

std::optional<std::int64_t> OomCounter::failures_of(const Level& level) const {
  if (!unified_) {
    return plus(number_in(level.folder / "memory.failcnt"),
                number_in(level.folder / "memory.memsw.failcnt"));
  }
  auto events = read_file(level.folder / "memory.events.local");  // since Linux 5.3
  if (!events) events = read_file(level.folder / "memory.events");
  return keyed_number(events.value_or(""), "oom");
}

std::optional<Bytes> OomCounter::limit_of(const Level& level) const {
  const auto limit = number_in(level.folder / (unified_ ? "memory.max" : "memory.limit_in_bytes"));
  return limit < max_bytes ? limit : std::nullopt;
}

}  // namespace lowtide::host
