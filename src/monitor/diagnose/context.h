#pragma once

#include <map>
#include <optional>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/diagnose/trends/growth.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// What the detectors work from, and what they have found so far.
class DiagnosisContext {
 public:
  DiagnosisContext(const RunSummary& run, const std::optional<Window>& judged);

  /// Adds a finding for `bytes` of `growth`, with a rate and a forecast. No later detector can
  /// claim those bytes. `is_confirmed` says that a census has shown what grows.
  Finding& claim(evidence::OfCause evidence, Growth& growth, double bytes, bool is_confirmed);

  /// Adds a finding for a spike or a plateau: a problem if it is large, and never extrapolated.
  Finding& add(evidence::OfCause evidence, Bytes bytes, Seconds from, Seconds to);

  /// Adds a finding for a holder that grew although the run shows no steady growth. That is a
  /// problem only if the holder had not levelled off, or memory ran short.
  Finding& add(evidence::OfCause evidence, Bytes bytes, const HolderGrowth& grown);

  /// Whether `bytes` is enough to change how a job of this size fits its machine.
  [[nodiscard]] bool is_large(Bytes bytes) const;

  /// The severity of memory use that is harmless as long as the job fits.
  [[nodiscard]] Severity problem_if_short_of_memory() const;

  [[nodiscard]] bool has(Cause cause) const;

  /// Whether a finding already names `holder`.
  [[nodiscard]] bool has_named(const Holder& holder) const;

  /// The trainers' holders that still grow in `growth`'s window or, with no growth, ever grew.
  [[nodiscard]] std::vector<HolderGrowth> growing_holders(const std::optional<Growth>& growth,
                                                          const HolderMetric& metric) const;

  const RunSummary& summary;
  const std::optional<Window>& window;
  Growths growths;
  std::vector<Finding> findings;
  /// The growth that each finding has claimed a share of, by the finding's index.
  std::map<std::size_t, Growth> claims;
};

/// Names `holder` as what holds the finding's memory, on the rank that took `census`.
void set_holder(Finding& finding, const Holder& holder, const Census& census);
void set_holder(Finding& finding, const HolderGrowth& grown);

}  // namespace lowtide
