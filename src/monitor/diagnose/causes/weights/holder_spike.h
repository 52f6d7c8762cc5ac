#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/context.h"

/// What the detectors of spikes in saves, loads and validations share.
namespace lowtide {

/// What the holders in one census had added to the memory of training.
struct HolderSpike {
  const CensusHistory* history = nullptr;
  const Census* census = nullptr;
  std::vector<evidence::SpikePart> parts;  // the largest first; never empty
  Bytes bytes = 0;                         // of all parts, as far as the process really grew

  [[nodiscard]] const Holder& holder() const { return parts.front().holder; }
};

/// How many of a holder's bytes belong to the spike.
using SpikeShare = std::function<Bytes(const Holder&, const CensusHistory&, const Census&)>;

/// The largest spike in any census between steps, if it is worth a finding. Memory that a finding
/// already covers does not count.
std::optional<HolderSpike> find_holder_spike(const DiagnosisContext& context,
                                             const SpikeShare& share);

/// A spike that a running statement was still building, so that no variable had it yet.
std::optional<HolderSpike> find_unfinished_spike(
    const DiagnosisContext& context,
    const std::function<bool(const CopyOrigin&, const CensusHistory&, const Census&)>& is_wanted);

Finding& add_holder_spike(DiagnosisContext& context, evidence::OfCause evidence,
                          const HolderSpike& spike);

/// Like set_holder(), but with the line that builds the copy, and the user's name for it.
void set_copy_holder(Finding& finding, const Holder& holder, const Census& census);

/// Adds a finding if memory came and went within `phase`, with no holder seen.
void add_transient(DiagnosisContext& context, Cause cause, const std::string& phase);

/// Makes the finding a note if training itself peaks higher than `phase`, and than `level`.
void demote_if_below_training(const DiagnosisContext& context, Finding& finding,
                              const std::string& phase, Bytes level = 0);

/// An empty one if the holder has none.
const CopyOrigin& origin_of(const Holder& holder);

/// Whether the census was taken in `phase`, or at one of its ends.
bool was_taken_in(const Census& census, std::string_view phase);

/// The holder's tensors with the shapes of live weights that were not there at the step before.
Bytes new_like_weights(const Holder& holder, const CensusHistory& history, const Census& census);

/// Whether the holder's name or type is that of an average of the weights.
bool is_named_as_average(const Holder& holder);

/// Whether training keeps an average of the weights.
bool has_average(const HolderSpike& spike);

}  // namespace lowtide
