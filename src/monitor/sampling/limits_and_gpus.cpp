#include "monitor/sampling/limits_and_gpus.h"

#include <fmt/format.h>

#include "base/error.h"
#include "monitor/sampling/cgroup_follower.h"

namespace lowtide {

LimitsAndGpus::LimitsAndGpus(const fs::path& root, Pid job, std::optional<Bytes> budget,
                             Journal& journal)
    : root_(root),
      journal_(journal),
      machine_(root),
      cgroup_(host::Cgroup::of(root, job)),
      budget_(budget) {
  refresh();
  if (!memory_.available)
    journal_.notice("/proc/meminfo does not say how much memory is available");
  if (!machine_.pressure()) journal_.notice("this kernel does not report memory pressure");
  if (!cgroup_)
    journal_.notice("no memory cgroup is visible, so a container's limit would be missed");
  try {
    journal_.note_versions({{"nvidia-driver", nvml_.emplace().driver_version()}});
  } catch (const Error& error) {
    journal_.notice(
        fmt::format("{}, so GPU memory is known only where torch reports it", error.what()));
  }
}

void LimitsAndGpus::refresh_fully(Members& members) {
  if (auto moved = open_new_cgroup(root_, members, cgroup_name_, host::Cgroup::of)) {
    cgroup_ = std::move(moved);
  }
  pressure_ = cgroup_ ? cgroup_->pressure() : std::nullopt;
  pressure_is_own_ = pressure_.has_value();
  if (!pressure_) pressure_ = machine_.pressure();
  dev_shm_ = machine_.dev_shm();
  if (cgroup_) cgroup_limit_ = cgroup_->read();
  if (cgroup_limit_ && memory_.total && cgroup_limit_->limit >= *memory_.total)
    cgroup_limit_.reset();
  record_limit();
  read_gpus(members);
}

bool LimitsAndGpus::has_surged() const {
  const auto now = machine_.memory();
  return plus(now.anonymous, now.shared) > plus(plus(memory_.anonymous, memory_.shared), 32 * MiB);
}

void LimitsAndGpus::record_limit() {
  std::optional<Limit> lowest;
  const auto consider = [&](std::optional<Bytes> bytes, LimitSource source) {
    if (bytes && (!lowest || *bytes < lowest->bytes))
      lowest = Limit{journal_.now(), *bytes, source};
  };
  consider(budget_, LimitSource::flag);
  if (cgroup_limit_) consider(cgroup_limit_->limit, LimitSource::cgroup);
  consider(memory_.total, LimitSource::machine);
  const auto& known = journal_.summary().limit;
  if (lowest && (!known || known->bytes != lowest->bytes)) journal_.recorder().write(*lowest);
}

void LimitsAndGpus::read_gpus(Members& members) {
  if (!nvml_) return;
  gpus_.clear();
  for (auto& [pid, member] : members) member.gpu.reset();
  for (const auto& reading : nvml_->read()) {
    GpuSample gpu{journal_.now(), reading.uuid, reading.name, reading.total, reading.used};
    for (const auto& [pid, used] : reading.by_process) {
      const auto member = members.find(pid);
      if (member == members.end()) continue;
      member->second.gpu = plus(member->second.gpu, used);
      gpu.job = plus(gpu.job, used);
    }
    gpus_.push_back(std::move(gpu));
  }
}

std::optional<Bytes> LimitsAndGpus::headroom() const {
  return lesser(memory_.available, cgroup_limit_ ? cgroup_limit_->headroom : std::nullopt);
}

std::optional<Bytes> LimitsAndGpus::headroom_at(Bytes total) const {
  return budget_ ? lesser(headroom(), std::max<Bytes>(*budget_ - total, 0)) : headroom();
}

std::optional<Room> LimitsAndGpus::read_room() const {
  std::optional<Room> room;
  if (const auto memory = machine_.memory(); memory.available && memory.total) {
    room = {*memory.available + memory.swap_free.value_or(0), *memory.total, Threat::machine};
  }
  const auto group = cgroup_ && cgroup_limit_ ? cgroup_->read() : std::nullopt;
  if (group && group->headroom && (!room || *group->headroom < room->bytes)) {
    room = {*group->headroom, group->limit, Threat::cgroup};
  }
  return room;
}

std::optional<double> LimitsAndGpus::stalled() const {
  // The machine's figure includes neighbours that thrash within limits of their own.
  const Bytes limit = cgroup_limit_ ? cgroup_limit_->limit : memory_.total.value_or(0);
  const bool is_ours = pressure_is_own_ || headroom().value_or(0) < limit / 4;
  return pressure_ && is_ours ? std::optional(pressure_->full) : std::nullopt;
}

void LimitsAndGpus::describe(Sample& sample) const {
  sample.available = memory_.available;
  sample.headroom = headroom_at(sample.usage.total());
  if (sample.headroom == sample.available) sample.headroom.reset();
  // In a limited container, the machine's cache is mostly other people's.
  sample.page_cache = cgroup_limit_ ? cgroup_limit_->page_cache : memory_.page_cache;
  if (dev_shm_) sample.dev_shm = dev_shm_->used;
  if (pressure_) {
    sample.pressure_some = pressure_->some;
    sample.pressure_full = pressure_->full;
  }
  for (const auto& gpu : gpus_) sample.gpu = plus(sample.gpu, gpu.job);
}

}  // namespace lowtide
