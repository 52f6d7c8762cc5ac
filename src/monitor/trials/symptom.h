#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "monitor/trials/vitals.h"

namespace lowtide::isolate {

inline constexpr Bytes most_drift = 128 * MiB;  // over a short run of a healthy job

/// The original run's problem, which is looked for in all the others.
struct Symptom {
  enum class Kind : std::uint8_t {
    growth,
    exhaustion,  // memory ran out before any growth could be measured
    finding,     // a spike, or some other problem with no pace
  };

  /// What the last of the original's runs shows. The earlier ones were too close to call.
  static std::optional<Symptom> of(std::span<const Vitals> runs);

  Kind kind = Kind::growth;
  Device device = Device::ram;
  std::vector<Finding> findings;  // the leading one first; there may be none for exhaustion
  Vitals original;
};

/// Whether a run with no symptom rose so far that another might show one.
bool is_suspicious(const Vitals& run);

}  // namespace lowtide::isolate
