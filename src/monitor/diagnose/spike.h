#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "monitor/diagnose/context.h"

namespace lowtide {

/// What the holders had added in a validation, a save or a load.
struct Spike {
  const Census* census = nullptr;
  const Holder* holder = nullptr;  // the largest
  Bytes bytes = 0;                 // of all of them, as far as the process had really grown
};

/// A holder's part in a spike, given its process's censuses and the one that it is in.
using Share = std::function<Bytes(const Holder&, const CensusHistory&, const Census&)>;

/// The largest at that moment, if it is worth a finding. Holders that are named already don't
/// count.
std::optional<Spike> find_spike(const DiagnosisContext& context, std::string_view moment,
                                const Share& share);

Finding& add_spike(DiagnosisContext& context, std::string cause, const Spike& spike);

/// A spike that training itself exceeds is no problem: removing it would not lower the peak.
void weigh_against_training(const DiagnosisContext& context, Finding& finding,
                            const std::string& phase);

/// What came and went within the phase, if that is worth a finding.
std::optional<Excursion> find_transient(const DiagnosisContext& context, const std::string& phase);

Finding& add_transient(DiagnosisContext& context, const std::string& phase,
                       const Excursion& excursion);

}  // namespace lowtide
