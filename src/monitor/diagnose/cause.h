#pragma once

#include <cstdint>
#include <string_view>

/// The causes that lowtide can name. docs/causes.md gives the rules for each.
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
};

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
};

enum class Severity : std::uint8_t { problem, note };
enum class Confidence : std::uint8_t { confirmed, likely };

/// The ids that reports show, such as "save-spike". Scripts rely on them, so none may change.
std::string_view name_of(Cause cause);
std::string_view name_of(EndingCause cause);
std::string_view name_of(Severity severity);
std::string_view name_of(Confidence confidence);

}  // namespace lowtide
