#include "platform/linux/cgroup.h"

#include <algorithm>

#include "base/text.h"
#include "platform/linux/mounts.h"
#include "platform/linux/process.h"

namespace lowtide::host {
namespace {

struct Names {
  const char* limit;
  const char* usage;
  const char* cache;
  const char* shared;
};

constexpr Names v1{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache", "total_shmem"};
constexpr Names v2{"memory.max", "memory.current", "file", "shmem"};

bool lists_memory(std::string_view controllers) {
  const auto names = split(controllers, ",");
  return std::ranges::find(names, "memory") != names.end();
}

std::optional<Bytes> read_number(const fs::path& path) {
  return parse_integer(trim(read_file(path).value_or("")));
}

/// v2 writes "max" for no limit, and v1 a number near 2^63.
std::optional<Bytes> if_limited(std::optional<Bytes> limit) {
  return limit && *limit < max_bytes ? limit : std::nullopt;
}

CgroupLimit read_level(const fs::path& level, const Names& names, Bytes limit) {
  CgroupLimit reading{.limit = limit};
  const auto stat = read_file(level / "memory.stat").value_or("");
  const auto cache = keyed_number(stat, names.cache);
  const auto usage = read_number(level / names.usage);
  if (!cache || !usage) return reading;
  // Usage includes the cache. The kernel drops that before it kills, except for shared memory.
  const Bytes droppable = std::max<Bytes>(*cache - keyed_number(stat, names.shared).value_or(0), 0);
  reading.page_cache = droppable;
  reading.headroom = std::clamp<Bytes>(limit - *usage + droppable, 0, std::max<Bytes>(limit, 0));
  return reading;
}

}  // namespace

Cgroup::Cgroup(bool unified, const fs::path& mount, const fs::path& relative)
    : unified_(unified), levels_{mount} {
  for (const auto& name : relative) {
    if (name != ".") levels_.push_back(levels_.back() / name);
  }
}

std::optional<CgroupName> read_cgroup_name(const fs::path& root, Pid pid) {
  const auto text = read_file(process_folder(root, pid) / "cgroup").value_or("");
  std::optional<fs::path> group;
  bool unified = true;
  for (const auto line : split(text, "\n")) {  // "id:controllers:path"
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const bool is_v1 = lists_memory(line.substr(first + 1, second - first - 1));
    // A hybrid host lists both, and the controller is on v1.
    if (is_v1 || (line.starts_with("0::") && unified)) group = line.substr(second + 1);
    unified = unified && !is_v1;
  }
  if (!group) return std::nullopt;
  return CgroupName{*group, unified};
}

std::optional<Cgroup> Cgroup::of(const fs::path& root, Pid pid) {
  const auto name = read_cgroup_name(root, pid);
  if (!name) return std::nullopt;
  const auto& [group, unified] = *name;
  for (const auto& mount : read_mounts(root / "proc/self/mountinfo")) {
    const bool matches =
        unified ? mount.type == "cgroup2" : mount.type == "cgroup" && lists_memory(mount.options);
    const auto relative = group.lexically_relative(mount.source_root);
    if (matches && !relative.empty() && *relative.begin() != "..") {
      return Cgroup(unified, root / mount.point.relative_path(), relative);
    }
  }
  return std::nullopt;
}

std::optional<CgroupLimit> Cgroup::read() const {
  const Names& names = unified_ ? v2 : v1;
  std::optional<CgroupLimit> tightest;
  for (const auto& level : levels_) {
    auto limit = if_limited(read_number(level / names.limit));
    if (!unified_ && level == levels_.front()) {  // v1 also tells of ancestors above the mount
      const auto stat = read_file(level / "memory.stat").value_or("");
      if (const auto above = if_limited(keyed_number(stat, "hierarchical_memory_limit"))) {
        limit = above;
      }
    }
    if (!limit) continue;
    const auto reading = read_level(level, names, *limit);
    const auto headroom = lesser(reading.headroom, tightest ? tightest->headroom : std::nullopt);
    if (!tightest || reading.limit < tightest->limit) tightest = reading;
    tightest->headroom = headroom;
  }
  return tightest;
}

std::optional<Pressure> Cgroup::pressure() const {
  return parse_pressure(read_file(levels_.back() / "memory.pressure").value_or(""));
}

}  // namespace lowtide::host
