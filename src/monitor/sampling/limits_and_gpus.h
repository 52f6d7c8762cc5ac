#pragma once

#include <optional>
#include <vector>

#include "monitor/policy/rescue_planner.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/tree.h"
#include "platform/linux/cgroup.h"
#include "platform/linux/machine.h"
#include "platform/linux/nvml.h"

namespace lowtide {

/// What is around the job: the machine, its limits and its GPUs.
class LimitsAndGpus {
 public:
  LimitsAndGpus(const fs::path& root, Pid job, std::optional<Bytes> budget, Journal& journal);

  /// Cheap enough for every tick.
  void refresh() { memory_ = machine_.memory(); }

  /// Whether much of the machine's memory has been taken since then.
  [[nodiscard]] bool has_surged() const;

  /// Also records the limit if it changed, and sets each member's GPU memory.
  void refresh_fully(Members& members);

  /// Fills in all but the tree's own figures, which must be there already.
  void describe(Sample& sample) const;

  /// How much more a job of this size can use before the kernel or --limit ends it.
  [[nodiscard]] std::optional<Bytes> headroom_at(Bytes total) const;

  /// Below the kernel's limits alone: read afresh, and with free swap counted in.
  [[nodiscard]] std::optional<Room> read_room() const;

  /// The percentage of the last ten seconds that the job has lost in waiting for memory.
  [[nodiscard]] std::optional<double> stalled() const;

  [[nodiscard]] const host::Machine& machine() const { return machine_; }
  [[nodiscard]] const host::MachineMemory& memory() const { return memory_; }
  [[nodiscard]] const std::vector<GpuSample>& gpus() const { return gpus_; }

 private:
  [[nodiscard]] std::optional<Bytes> headroom() const;
  void record_limit();
  void read_gpus(Members& members);

  fs::path root_;
  Journal& journal_;
  host::Machine machine_;
  std::optional<host::Cgroup> cgroup_;
  std::optional<std::string> cgroup_name_;
  std::optional<host::Nvml> nvml_;
  std::optional<Bytes> budget_;

  host::MachineMemory memory_;
  std::optional<host::CgroupLimit> cgroup_limit_;
  std::optional<host::Pressure> pressure_;
  bool pressure_is_own_ = false;
  std::optional<host::Capacity> dev_shm_;
  std::vector<GpuSample> gpus_;
};

}  // namespace lowtide
