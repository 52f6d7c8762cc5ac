#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"

/// What the probe reports of torch's GPU allocator. A holder is a name as the user would write it,
/// such as "trainer.history" or "model.layers[*].mlp", and a line is "train.py:22".
namespace lowtide {

/// The allocator's highest figures so far, for one device in one phase.
struct GpuPeak {
  std::string device;
  std::optional<std::string> phase;
  Bytes allocated = 0;
  Bytes reserved = 0;

  bool operator==(const GpuPeak&) const = default;
};

/// A card or MIG instance on which torch has had memory. The UUID identifies it whatever numbers
/// CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER give to the cards.
struct GpuInUse {
  std::string uuid;  // without NVML's "GPU-" or "MIG-"
  std::string name;
  Bytes capacity = 0;
  Bytes reserved = 0;
};

/// Where Windows keeps the GPU memory of the job's processes, beside what torch has reserved.
struct GpuResidence {
  Seconds time = 0;
  std::int64_t steps = 0;
  Bytes reserved = 0;
  Bytes on_card = 0;  // "dedicated GPU memory", with CUDA's context
  Bytes in_ram = 0;   // "shared GPU memory", with pinned memory
};

enum class OwnerKind : std::uint8_t {
  unattributed,
  weights,
  gradients,
  optimizer,
  activations,
  kept,  // another tensor that a variable holds
  temporary
};

/// A part of the allocated bytes. No byte has two owners.
struct GpuOwner {
  OwnerKind kind = OwnerKind::unattributed;
  Bytes bytes = 0;
  std::optional<std::string> holder;
  std::optional<std::string> line;
  std::int64_t tensors = 0;
  bool fixed = false;  // activations or temporaries that do not grow with the batch
  Bytes float32 = 0;

  // Only for what is kept.
  std::optional<std::string> type;    // of the holder
  std::optional<std::string> keeper;  // a notebook's own store that the holder is
  std::optional<std::int64_t> items;
  Bytes graph = 0;         // saved by graphs that the holder keeps alive, not by the running step
  Bytes like_weights = 0;  // tensors that have the shapes of live weights
  bool of_batch = false;   // the step's own inputs or outputs
  bool ema = false;
  bool garbage = false;  // only the cycle collector could free it
};

/// When a model was last called: in this step or phase, only in another, or not at all.
enum class ModelUse : std::uint8_t { unknown, now, earlier, never };
enum class Equality : std::uint8_t { unknown, yes, no };

/// A top-level module with weights on the device, or on their way to it.
struct GpuModel {
  std::optional<std::string> holder;
  std::string type;
  std::optional<std::string> line;  // where it was built or loaded
  Bytes bytes = 0;
  Bytes elsewhere = 0;  // on the CPU or another device
  std::optional<std::string> dtype;
  Bytes float32 = 0;
  Bytes trainable = 0;
  std::int64_t trainable_count = 0;
  bool optimized = false;  // an optimizer holds its parameters
  bool training = false;
  bool checkpointing = false;
  bool ema = false;
  ModelUse ran = ModelUse::unknown;
  std::optional<std::string> twin_of;  // an older model of the same class and shapes
  Equality equal = Equality::unknown;  // to the twin, in its values
  std::optional<std::string> deleted;  // a variable for it that the job has deleted
  std::vector<std::string> kept_by;    // the holders that remain after that
  std::optional<std::string> kept_line;
};

struct GpuOptimizer {
  std::optional<std::string> holder;
  std::string type;
  std::optional<std::string> line;
  Bytes parameters = 0;
  std::int64_t parameter_count = 0;
  Bytes state = 0;
  std::optional<Bytes> full_state;      // once every parameter has its state
  std::optional<Bytes> step_temporary;  // what step() allocates for a moment
  bool eight_bit = false;
};

/// Repeated blocks of a model, which activation checkpointing would wrap.
struct GpuBlocks {
  std::string holder;
  std::int64_t count = 0;
  std::int64_t done = 0;  // whole blocks that the forward pass has run
  Bytes bytes = 0;        // saved for backward by all of them so far
  Bytes each = 0;         // saved by one whole block
  Bytes input = 0;        // of one block
};

/// The running step or, for what that has not reached, the last whole one.
struct GpuStep {
  std::optional<std::int64_t> batch_size;
  std::vector<std::int64_t> input_shape;
  std::vector<std::int64_t> usual_shape;  // of earlier steps, if it differs
  std::optional<Bytes> usual_peak;
  std::optional<std::string> autocast;  // the dtype
  bool grad_enabled = false;
  bool eval_mode = false;
  bool checkpointing = false;
  bool compiled = false;

  // The most that was allocated in each stage.
  std::optional<Bytes> forward_peak;
  std::optional<Bytes> backward_peak;
  std::optional<Bytes> optimizer_peak;

  Bytes forward_gradients = 0;  // alive when the forward pass began
  Bytes activations = 0;        // saved for backward by the end of the forward pass, or so far
  Bytes fixed_activations = 0;  // the part that does not grow with the batch
  Bytes start_temporary = 0;    // what the start of the backward pass adds
  std::optional<Bytes> autocast_activations;  // what `activations` would be under bf16 autocast
  Bytes autocast_weights = 0;                 // the part of that which is copies of weights
  std::vector<GpuBlocks> blocks;
  std::optional<Bytes> output;  // float32 logits that the forward pass has yet to make
};

/// Another process on the same device.
struct GpuNeighbour {
  Pid pid = 0;
  Bytes bytes = 0;
  bool in_job = false;
};

enum class GpuMoment : std::uint8_t { peak, oom };
enum class GpuStage : std::uint8_t { other, loading, forward, backward, optimizer, inference };

/// Who owned one device's memory at a peak, or when an allocation failed.
struct GpuAccount {
  std::string device;  // "cuda:0"
  std::string name;
  std::optional<std::string> uuid;
  bool emulates_bf16 = false;  // as cards before Ampere do, slowly
  GpuMoment moment = GpuMoment::peak;
  GpuStage stage = GpuStage::other;
  std::optional<std::string> line;  // the innermost in the job's own code
  std::vector<std::string> stack;   // the job's own lines, outermost first
  Seconds seconds = 0;              // that the account took
  bool incomplete = false;          // it ran out of time

  std::optional<Bytes> capacity;
  std::optional<Bytes> free;
  std::optional<Bytes> outside;  // in use but not reserved: the context, and other processes
  std::optional<Bytes> allowed;  // by set_per_process_memory_fraction
  Bytes reserved = 0;
  Bytes allocated = 0;
  std::optional<Bytes> requested;   // by the allocation that failed
  std::optional<Bytes> fragmented;  // free, in segments that are partly in use
  std::optional<Bytes> largest_free;
  std::optional<std::string> allocator;
  bool expandable_segments = false;

  std::vector<GpuOwner> owners;
  std::vector<GpuModel> models;
  std::vector<GpuOptimizer> optimizers;
  GpuStep step;
  std::optional<std::string> framework;  // whose loop is running
  std::optional<std::int64_t> world_size;

  // The watcher fills in the rest.
  Seconds time = 0;
  Pid pid = 0;
  std::optional<std::int64_t> rank;
  std::optional<std::string> phase;
  std::int64_t epoch = 0;
  std::int64_t steps = 0;                // of this process
  std::optional<Bytes> context;          // this process's part of `outside`, if NVML shows it
  std::vector<GpuNeighbour> neighbours;  // the largest few
};

}  // namespace lowtide
