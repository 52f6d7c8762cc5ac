#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/diagnose/finding.h"
#include "monitor/diagnose/trends/growth.h"
#include "monitor/diagnose/trends/holder_growth.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// The evidence that the detectors work from, and what they have found so far.
class DiagnosisContext {
 public:
  DiagnosisContext(const RunSummary& of, const std::optional<Window>& judged);

  /// A finding for `bytes` of `growth`, which no later detector can then claim. Its summary gives
  /// the pace and the forecast. It is `certain` if a census has shown what grows.
  Finding& claim(Growth& growth, double bytes, std::string cause, bool certain);

  /// A finding for a spike or a plateau: a problem if it is large, and never extrapolated.
  Finding& add(std::string cause, Bytes bytes, Seconds from, Seconds to);

  /// Likewise for a holder that grew although the run as a whole shows no steady growth. That is a
  /// problem only if it had not come to rest, or memory ran short.
  Finding& add(std::string cause, Bytes bytes, const HolderGrowth& gain);

  /// Enough to change how a job of this size fits its machine.
  [[nodiscard]] bool is_large(Bytes bytes) const;

  [[nodiscard]] bool has(std::string_view cause) const;
  [[nodiscard]] bool has_named(const Holder& holder) const;

  /// The trainers' holders that still grow in `growth`'s window or, with no growth, ever did.
  [[nodiscard]] std::vector<HolderGrowth> gains(const std::optional<Growth>& growth,
                                                Figure figure) const;

  /// What the finding at `index` has claimed a part of. Null if it is no such finding.
  [[nodiscard]] const Growth* growth_behind(std::size_t index) const;

  const RunSummary& summary;
  const std::optional<Window>& window;
  Growths growths;
  std::vector<Finding> findings;

 private:
  [[nodiscard]] std::optional<Bytes> room_for(const Growth& growth) const;
  [[nodiscard]] double pace_towards_limit(const Growth& growth) const;
  void forecast(const Growth& growth, Finding& finding) const;

  std::map<std::size_t, Growth> claims_;  // copies, since a detector may claim a growth of its own
};

/// Adds to the summary.
void tell(Finding& finding, std::string_view sentence);

/// Sets the holder and its rank, and ends the summary with "<holder> <deed>."
void blame(Finding& finding, const Holder& holder, const Census& census, std::string_view deed);

}  // namespace lowtide
