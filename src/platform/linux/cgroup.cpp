#include "platform/linux/cgroup.h"

#include <algorithm>

#include "base/text.h"
#include "platform/linux/procfs.h"
#include "platform/memory_group.h"

namespace lowtide {
namespace {

bool lists_memory_controller(std::string_view controllers) {
  const auto names = split(controllers, ",");
  return std::ranges::find(names, "memory") != names.end();
}

/// Leaves `levels` empty.
std::optional<Cgroup> read_cgroup_name(const Process& process) {
  const auto text = read_or_empty(proc_path(process, "cgroup"));
  std::optional<Cgroup> cgroup;
  for (const auto line : split(text, "\n")) {  // "id:controllers:path"
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const bool is_v1 = lists_memory_controller(line.substr(first + 1, second - first - 1));
    // A hybrid host lists both versions, and its memory controller is on v1.
    if (is_v1 || (line.starts_with("0::") && (!cgroup || cgroup->is_v2))) {
      cgroup = Cgroup{.name = line.substr(second + 1), .is_v2 = !is_v1};
    }
  }
  return cgroup;
}

/// For no limit, v2 writes "max" and v1 a number near 2^63.
std::optional<Bytes> if_limited(std::optional<Bytes> limit) {
  return limit < max_bytes ? limit : std::nullopt;
}

GroupLimit read_cgroup_level(const fs::path& level, bool is_v2, Bytes limit) {
  const auto stat = read_or_empty(level / "memory.stat");
  const auto cache = keyed_number(stat, is_v2 ? "file" : "total_cache");
  const auto shared = keyed_number(stat, is_v2 ? "shmem" : "total_shmem");
  const auto usage = read_integer(level / (is_v2 ? "memory.current" : "memory.usage_in_bytes"));
  if (!cache || !usage) return {.limit = limit};
  // Usage includes the cache. The kernel drops that before it kills, except for shared memory.
  const Bytes droppable = std::max<Bytes>(*cache - shared.value_or(0), 0);
  return {.limit = limit,
          .headroom = std::clamp<Bytes>(limit - *usage + droppable, 0, std::max<Bytes>(limit, 0)),
          .page_cache = droppable};
}

}  // namespace

std::optional<Cgroup> Cgroup::of(const Process& process) {
  auto cgroup = read_cgroup_name(process);
  if (!cgroup) return std::nullopt;
  for (const auto& mount : read_mounts(process.root() / "proc/self/mountinfo")) {
    const bool matches = cgroup->is_v2
                             ? mount.type == "cgroup2"
                             : mount.type == "cgroup" && lists_memory_controller(mount.options);
    const auto relative = cgroup->name.lexically_relative(mount.source_root);
    if (!matches || relative.empty() || *relative.begin() == "..") continue;
    cgroup->levels = {process.root() / mount.point.relative_path()};
    for (const auto& part : relative) {
      if (part != ".") cgroup->levels.push_back(cgroup->levels.back() / part);
    }
    return cgroup;
  }
  return std::nullopt;
}

std::optional<Bytes> Cgroup::limit_at(const fs::path& level) const {
  return if_limited(read_integer(level / (is_v2 ? "memory.max" : "memory.limit_in_bytes")));
}

struct MemoryGroup::Native : Cgroup {};

std::optional<MemoryGroup> MemoryGroup::of(const Process& process) {
  auto cgroup = Cgroup::of(process);
  if (!cgroup) return std::nullopt;
  MemoryGroup group;
  group.native_ = std::make_shared<Native>(Native{std::move(*cgroup)});
  return group;
}

std::optional<std::string> MemoryGroup::name_of(const Process& process) {
  const auto cgroup = read_cgroup_name(process);
  return cgroup ? std::optional(cgroup->name.string()) : std::nullopt;
}

std::optional<GroupLimit> MemoryGroup::read_limit() const {
  const Cgroup& cgroup = *native_;
  std::optional<GroupLimit> tightest;
  for (const auto& level : cgroup.levels) {
    auto limit = cgroup.limit_at(level);
    if (!cgroup.is_v2 && level == cgroup.levels.front()) {
      // v1 also reports the limits of ancestors above the mount.
      const auto stat = read_or_empty(level / "memory.stat");
      if (const auto above = if_limited(keyed_number(stat, "hierarchical_memory_limit"))) {
        limit = above;
      }
    }
    if (!limit) continue;
    const auto reading = read_cgroup_level(level, cgroup.is_v2, *limit);
    const auto headroom = min_known(reading.headroom, tightest ? tightest->headroom : std::nullopt);
    if (!tightest || reading.limit < tightest->limit) tightest = reading;
    tightest->headroom = headroom;
  }
  return tightest;
}

std::optional<MemoryPressure> MemoryGroup::pressure() const {
  return parse_pressure(read_or_empty(native_->levels.back() / "memory.pressure"));  // v2 only
}

}  // namespace lowtide
