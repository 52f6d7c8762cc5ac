#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "monitor/recording/codec.h"

/// The causes that lowtide can name. docs/reference/causes.md gives the rules for each.
namespace lowtide {

/// Why a job uses more memory than it needs.
enum class Cause : std::uint8_t {
  retained_graph,
  retained_objects,
  uncollected_cycles,
  heap_fragmentation,
  native_growth,
  worker_copy_on_write,
  worker_growth,
  worker_pileup,
  retained_batches,
  loader_queue,
  file_cache,
  save_spike,
  load_spike,
  validation_spike,
  duplicate_weights,
  idle_weights,
  gpu_growth,
  gpu_fragmentation,
  unexplained_growth,
  activations,
  training_state,
  step_spike,
  other_process,
  backlog,
  fatal_spike,
  input_mismatch,
  nan_values,
  gpu_spill,
};

/// Whether the cause is in the values that a module gets, and has no size.
constexpr bool is_about_inputs(Cause cause) {
  return cause == Cause::input_mismatch || cause == Cause::nan_values;
}

/// Why a job ended, or what it survived.
enum class EndingCause : std::uint8_t {
  kernel_oom,
  systemd_oomd,
  earlyoom,
  lost,
  gpu_oom,
  shm_full,
  descriptors,
  unattributed_kill,
  exception,
  bus_error,
  thrashing,
  commit_limit,
};

enum class Severity : std::uint8_t { problem, note };
enum class Confidence : std::uint8_t { confirmed, likely };

/// The ids that name_of() gives, in each enum's order. Scripts rely on them, so none may change.
constexpr auto enum_names(Cause /*tag*/) {
  return std::to_array<std::string_view>(
      {"retained-graph",   "retained-objects",     "uncollected-cycles", "heap-fragmentation",
       "native-growth",    "worker-copy-on-write", "worker-growth",      "worker-pileup",
       "retained-batches", "loader-queue",         "file-cache",         "save-spike",
       "load-spike",       "validation-spike",     "duplicate-weights",  "idle-weights",
       "gpu-growth",       "gpu-fragmentation",    "unexplained-growth", "activations",
       "training-state",   "step-spike",           "other-process",      "backlog",
       "fatal-spike",      "input-mismatch",       "nan-values",         "gpu-spill"});
}
constexpr auto enum_names(EndingCause /*tag*/) {
  return std::to_array<std::string_view>({"kernel-oom", "systemd-oomd", "earlyoom", "lost",
                                          "gpu-oom", "shm-full", "descriptors", "sigkill",
                                          "exception", "sigbus", "thrashing", "commit-limit"});
}
constexpr auto enum_names(Severity /*tag*/) {
  return std::to_array<std::string_view>({"problem", "note"});
}
constexpr auto enum_names(Confidence /*tag*/) {
  return std::to_array<std::string_view>({"confirmed", "likely"});
}

}  // namespace lowtide
