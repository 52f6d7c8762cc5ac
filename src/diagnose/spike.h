#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "diagnose/case.h"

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
std::optional<Spike> find_spike(const Case& found, std::string_view moment, const Share& share);

Finding& add_spike(Case& found, std::string cause, const Spike& spike);

/// A spike that training itself exceeds is no problem: removing it would not lower the peak.
void weigh_against_training(const Case& found, Finding& finding, const std::string& phase);

/// What came and went within the phase, if that is worth a finding.
std::optional<Excursion> find_transient(const Case& found, const std::string& phase);

Finding& add_transient(Case& found, const std::string& phase, const Excursion& excursion);

}  // namespace lowtide
