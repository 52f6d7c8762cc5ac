#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/cause.h"
#include "monitor/diagnose/gpu/memory.h"

namespace lowtide {

/// The ways in which an account of a GPU can show a cause.
enum class GpuPattern : std::uint8_t {
  // Memory that the work could do without.
  kept_graphs,
  kept_tensors,
  kept_by_notebook,  // its outputs, or its last traceback
  garbage,
  gathered_outputs,
  gradients_in_validation,
  copied_weights,  // tensors in the shapes of the weights
  reloaded_models,
  twin_models,
  deleted_models,
  idle_models,
  fragmentation,
  other_process,

  // The work itself.
  activations,
  large_input,
  training_state,
  validation_work,
  transfer,  // a save or a load
};

/// A part of a device's memory that may be why it is full.
struct GpuSuspect {
  /// Whether the job cannot have meant it, as opposed to a choice that costs memory.
  [[nodiscard]] bool is_mistake() const;

  GpuPattern pattern = GpuPattern::activations;
  Cause cause = Cause::activations;
  Bytes bytes = 0;  // that it holds in the account
  std::optional<std::string> holder;
  std::optional<std::string> location;
  std::optional<GpuOwner> owner;  // the largest, if the pattern is about owners
  std::vector<GpuModel> models;   // if it is about models, the largest first
  bool is_certain = true;
};

/// What the work could do without, if that is a tenth of the room or more. The largest is first.
std::vector<GpuSuspect> find_suspects(const GpuMemory& memory, const RunSummary& summary);

/// Why an allocation failed.
struct GpuVerdict {
  static GpuVerdict of(const GpuMemory& memory, const RunSummary& summary);

  std::vector<GpuSuspect> causes;  // at least one; the main cause is first
  std::vector<GpuSuspect> others;  // that cost memory too, but did not decide the matter
};

}  // namespace lowtide
