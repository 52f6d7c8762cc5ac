#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "platform/linux/cgroup.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/procfs.h"
#include "platform/oom_kills.h"

namespace lowtide {
namespace {

constexpr const char* v1_kill_counter = "memory.oom_control";
constexpr const char* v2_kill_counter = "memory.events";

std::optional<std::int64_t> read_kill_count(const fs::path& file) {
  return keyed_number(read_or_empty(file), "oom_kill");
}

/// How often the cgroup in `folder` has hit its own limit.
std::optional<std::int64_t> read_limit_hits(const fs::path& folder, bool is_v2) {
  if (!is_v2) {
    return sum_known(read_integer(folder / "memory.failcnt"),
                     read_integer(folder / "memory.memsw.failcnt"));
  }
  auto events = read_file(folder / "memory.events.local");  // since Linux 5.3
  if (!events) events = read_file(folder / "memory.events");
  return keyed_number(events.value_or(""), "oom");
}

}  // namespace

struct OomCounter::Native {
  struct Level {
    fs::path folder;
    fs::path name;
    std::optional<std::int64_t> limit_hits;
  };

  Cgroup cgroup;
  std::vector<Level> levels;  // from the process's own cgroup upwards
  fs::path vmstat;
  Fd cgroup_counter;  // if there is one, it replaces `vmstat`
};

OomCounter::OomCounter(const Process& process) : native_(std::make_shared<Native>()) {
  auto& [cgroup, levels, vmstat, cgroup_counter] = *native_;
  cgroup = Cgroup::of(process).value_or(Cgroup{});
  fs::path name = cgroup.name;
  for (const auto& folder : std::views::reverse(cgroup.levels)) {
    levels.push_back({folder, name, read_limit_hits(folder, cgroup.is_v2)});
    name = name.parent_path();
  }
  source_ = vmstat = process.root() / "proc/vmstat";
  // In v2 the memory controller may reach only as far down as an ancestor.
  for (const auto& level : levels) {
    const auto file = level.folder / (cgroup.is_v2 ? v2_kill_counter : v1_kill_counter);
    if (!read_kill_count(file)) continue;
    source_ = file;
    cgroup_counter = open_for_reading(file);
    break;
  }
  count_ = read_kill_count(source_);
}

std::optional<std::int64_t> OomCounter::read_cgroup_count(const std::string& source) {
  const auto name = fs::path(source).filename();
  if (name != v1_kill_counter && name != v2_kill_counter) return std::nullopt;
  return read_kill_count(source);
}

std::int64_t OomCounter::take_new_kills() {
  const auto now = is_per_cgroup()
                       ? keyed_number(reread(native_->cgroup_counter).value_or(""), "oom_kill")
                       : read_kill_count(native_->vmstat);
  if (!now) return 0;
  return std::max<std::int64_t>(*now - std::exchange(count_, now).value_or(*now), 0);
}

std::optional<OomCounter::LimitHit> OomCounter::take_limit_hit() {
  const bool is_v2 = native_->cgroup.is_v2;
  std::optional<LimitHit> hit;
  for (auto& level : native_->levels) {
    const auto before = std::exchange(level.limit_hits, read_limit_hits(level.folder, is_v2));
    const auto limit = native_->cgroup.limit_at(level.folder);
    if (!hit && limit && level.limit_hits > before) hit = {level.name, *limit, is_v2};
  }
  return hit;
}

bool OomCounter::is_per_cgroup() const {
  return static_cast<bool>(native_->cgroup_counter);
}

bool OomCounter::kills_whole_group() const {
  return std::ranges::any_of(native_->cgroup.levels, [](const fs::path& level) {
    return read_integer(level / "memory.oom.group") == 1;
  });
}

std::optional<Bytes> OomCounter::limit() const {
  const Cgroup& cgroup = native_->cgroup;
  std::optional<Bytes> lowest;
  for (const auto& level : cgroup.levels) lowest = min_known(lowest, cgroup.limit_at(level));
  return lowest;
}

}  // namespace lowtide
