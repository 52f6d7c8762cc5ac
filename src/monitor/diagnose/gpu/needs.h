#pragma once

#include "monitor/recording/records/gpu.h"

namespace lowtide {

/// The bytes of all owners of one kind.
Bytes bytes_of(const GpuAccount& account, OwnerKind kind);

/// A model's weights on the device, and those that were on their way to it.
Bytes weights_of(const GpuModel& model, const GpuAccount& account);

/// What the work that an account interrupted needs of the device. A training step is highest in
/// one of four stages, and a change to the job lowers each by a different amount. Other work, such
/// as a validation, has only the first stage.
struct GpuNeeds {
  /// How much of the work the account had seen.
  enum class Basis : std::uint8_t {
    partial,       // so the figures are lower bounds
    extrapolated,  // from the blocks that had run to the others; the rest is a lower bound
    whole
  };

  static GpuNeeds of(const GpuAccount& account, bool is_training);

  [[nodiscard]] Bytes peak() const;

  /// The same work with a batch that is `factor` times as large.
  [[nodiscard]] GpuNeeds scaled(double factor) const;

  /// What the work would need at any batch size.
  [[nodiscard]] Bytes floor() const { return scaled(0).peak(); }

  /// What the batch adds to that.
  [[nodiscard]] Bytes for_batch() const { return peak() - floor(); }

  Basis basis = Basis::whole;

  // These do not depend on the batch.
  Bytes weights = 0;
  Bytes optimizer = 0;
  Bytes other_resident = 0;  // kept tensors, workspaces and what has no owner
  Bytes gradients = 0;
  Bytes forward_gradients = 0;   // left from the step before
  Bytes backward_gradients = 0;  // the part of those that is still there when backward begins
  Bytes weight_casts = 0;        // autocast's copies, saved for backward
  Bytes optimizer_temporary = 0;

  // These grow with the batch.
  Bytes batch = 0;  // the step's inputs and outputs
  Bytes activations = 0;
  Bytes forward_temporary = 0;
  Bytes start_temporary = 0;  // as backward begins, when all activations are alive
  Bytes end_temporary = 0;    // as backward ends, when all gradients are alive
};

/// What all of `blocks` save for backward, including those that have not run yet.
Bytes saved_by_all(const GpuBlocks& blocks);

/// `bytes` times `factor`, kept within the range in which sizes can be added.
Bytes times(Bytes bytes, double factor);

}  // namespace lowtide
