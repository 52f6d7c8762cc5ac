#include "cli/vitals_wording.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "monitor/diagnose/wording.h"
#include "report/wording.h"

namespace lowtide::cli {
namespace {

/// Always in one unit, so that the rows of a table can be compared at a glance.
std::string mebibytes(double bytes, bool with_sign) {
  const double rounded = (std::round(bytes / MiB * 10) / 10) + 0.0;  // never -0
  return fmt::format("{}{:.1f} MiB", with_sign && rounded > 0 ? "+" : "", rounded);
}

}  // namespace

std::string size_or_dash(std::optional<Bytes> size) {
  return size ? format_size(*size) : "-";
}

std::string signed_size(double bytes) {
  return (bytes > 0 ? "+" : "") + size_of(bytes);
}

std::string describe_pace(const std::optional<isolate::Slope>& slope) {
  if (!slope) return "-";
  if (slope->epochs > 0) return mebibytes(slope->rise / slope->epochs, true) + "/epoch";
  if (slope->seconds < 60) return mebibytes(slope->rise / slope->seconds, true) + "/s";
  return mebibytes(slope->rise / slope->seconds * 60, true) + "/min";
}

std::string describe_noise(const std::optional<isolate::Slope>& slope) {
  return slope ? mebibytes(slope->noise, false) : "-";
}

std::string describe_finding(const Finding& finding) {
  return fmt::format("{} ({}): {}", finding.cause, name_of(finding.severity), finding.summary);
}

std::string describe_ending(const Ending& ending) {
  const auto text = wording::brief_outcome(ending);
  return text.starts_with("OOM") ? text : lower_case(text.substr(0, 1)) + text.substr(1);
}

}  // namespace lowtide::cli
