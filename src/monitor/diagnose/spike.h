#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "monitor/diagnose/context.h"

/// Helpers shared by the detectors of spikes in validations, saves and loads.
namespace lowtide {

/// What the holders in one census had added during its phase.
struct HolderSpike {
  const Census* census = nullptr;
  const Holder* holder = nullptr;  // that added most
  Bytes bytes = 0;                 // added by all holders, as far as the process really grew
};

/// How many of a holder's bytes belong to the spike.
using SpikeShare = std::function<Bytes(const Holder&, const CensusHistory&, const Census&)>;

/// The largest spike in the censuses of `phase`, if it is worth a finding. Holders that a finding
/// already names do not count.
std::optional<HolderSpike> find_spike(const DiagnosisContext& context, std::string_view phase,
                                      const SpikeShare& share);

/// Leaves it to the caller to name the holder.
Finding& add_spike(DiagnosisContext& context, evidence::OfCause evidence, const HolderSpike& spike);

/// Memory that came and went within `phase`, if it is worth a finding.
std::optional<PhaseSpike> find_transient(const DiagnosisContext& context, const std::string& phase);

Finding& add_transient(DiagnosisContext& context, evidence::OfCause evidence,
                       const PhaseSpike& spike);

/// Makes the finding a note if training itself peaks higher than `phase` does.
void demote_if_below_training(const DiagnosisContext& context, Finding& finding,
                              const std::string& phase);

}  // namespace lowtide
