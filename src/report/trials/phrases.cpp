#include "report/trials/phrases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

/// Always in one unit, so that the rows of a table can be compared at a glance.
double rounded_mebibytes(double bytes) {
  return (std::round(bytes / MiB * 10) / 10) + 0.0;  // never -0
}

}  // namespace

ShownRate ShownRate::of(const trials::Slope& slope, const trials::Slope& other) {
  if (slope.epochs > 0 && other.epochs > 0) return {rounded_mebibytes(slope.rise / slope.epochs)};
  const double per_second = slope.rise / slope.seconds;
  if (std::min(slope.seconds, other.seconds) < 60) return {rounded_mebibytes(per_second), "s"};
  return {rounded_mebibytes(per_second * 60), "min"};
}

std::string ShownRate::text() const {
  return fmt::format("{}{:.1f} MiB/{}", mebibytes > 0 ? "+" : "", mebibytes, per);
}

std::string format_growth(const std::optional<trials::Slope>& slope,
                          const std::optional<trials::Slope>& beside) {
  return slope ? ShownRate::of(*slope, beside.value_or(*slope)).text() : "-";
}

std::string format_noise(const std::optional<trials::Slope>& slope) {
  return slope ? fmt::format("{:.1f} MiB", rounded_mebibytes(slope->noise)) : "-";
}

std::string size_or_dash(std::optional<Bytes> size) {
  return size ? format_size(*size) : "-";
}

std::string brief_finding(const Finding& finding) {
  return fmt::format("{} ({}): {}", name_of(finding.cause), name_of(finding.severity),
                     text_of(finding).summary);
}

std::string outcome_clause(const Ending& ending) {
  const auto text = brief_outcome(ending);
  return text.starts_with("OOM") ? text : lower_case(text.substr(0, 1)) + text.substr(1);
}

}  // namespace lowtide
