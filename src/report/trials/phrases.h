#pragma once

#include <optional>
#include <string>

#include "monitor/trials/run_metrics.h"

/// Phrases that `isolate` and `compare` share.
namespace lowtide {

/// A rate of growth, as it is shown.
struct ShownRate {
  /// In a unit that suits `other` too, so that the two can be subtracted.
  static ShownRate of(const trials::Slope& slope, const trials::Slope& other);

  /// "+48.0 MiB/epoch"
  [[nodiscard]] std::string text() const;

  double mebibytes = 0;  // rounded to tenths
  const char* per = "epoch";
};

/// A dash if the slope is unknown.
std::string format_growth(const std::optional<trials::Slope>& slope,
                          const std::optional<trials::Slope>& beside = {});
std::string format_noise(const std::optional<trials::Slope>& slope);

std::string size_or_dash(std::optional<Bytes> size);

/// "save-spike (problem): " and the summary.
std::string brief_finding(const Finding& finding);

/// "exited with code 1", to go inside a sentence.
std::string outcome_clause(const Ending& ending);

}  // namespace lowtide
