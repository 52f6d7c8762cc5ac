#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/policy/headroom.h"
#include "monitor/sampling/process_tree.h"
#include "monitor/sampling/run_log.h"
#include "platform/gpu.h"
#include "platform/machine.h"

namespace lowtide {

/// The latest readings of the machine's memory, the limits on the job, and the GPUs.
class LimitsAndGpus {
 public:
  /// `user_limit` is the value of --limit.
  LimitsAndGpus(const Process& job, std::optional<Bytes> user_limit, RunLog& run_log);

  /// Cheap enough for every tick.
  void refresh_memory() { memory_ = machine_.memory(); }

  /// Whether the machine's memory use has jumped since `refresh_memory`.
  [[nodiscard]] bool has_memory_jumped() const;

  /// Rereads all the rest. Records the limit if it changed, and sets each process's GPU memory.
  void refresh_status(TrackedProcesses& processes);

  /// Fills in the figures of the machine and the GPUs. `sample.usage` must be set already.
  void add_to(Sample& sample) const;

  /// Splits the memory that is outside torch between the process's context and other processes, if
  /// NVML shows how.
  void add_to(GpuAccount& account, const TrackedProcesses& processes) const;

  /// How much more a job of this size can use before the kernel or --limit ends it.
  [[nodiscard]] std::optional<Bytes> headroom_at(Bytes total) const;

  /// The headroom below the kernel's limits alone, read afresh and with free swap included.
  [[nodiscard]] std::optional<Headroom> read_headroom() const;

  /// The percentage of the last ten seconds that the job spent waiting for memory.
  [[nodiscard]] std::optional<double> stall_percent() const;

  [[nodiscard]] const Machine& machine() const { return machine_; }
  [[nodiscard]] const MachineMemory& memory() const { return memory_; }
  [[nodiscard]] const std::vector<GpuSample>& gpus() const { return gpus_; }

  /// To the nearest limit at which the kernel kills, as last read.
  [[nodiscard]] std::optional<Bytes> kernel_headroom() const;

 private:
  void record_limit();
  void read_gpus(TrackedProcesses& processes);

  RunLog& run_log_;
  Machine machine_;
  std::optional<MemoryGroup> group_;
  std::optional<std::string> group_name_;
  std::optional<Nvml> nvml_;
  std::optional<Bytes> user_limit_;

  MachineMemory memory_;
  std::optional<GroupLimit> group_limit_;
  std::optional<MemoryPressure> pressure_;
  bool pressure_is_per_group_ = false;
  std::optional<SpaceUsage> shared_memory_space_;
  std::vector<GpuSample> gpus_;
};

}  // namespace lowtide
