#include "cli/vitals_output.h"

#include <fmt/format.h>

#include "base/text.h"
#include "diagnose/wording.h"
#include "recording/codec.h"
#include "report/wording.h"

namespace lowtide::cli {
namespace {

using json::Json;
using json::or_null;

Json json_of_slope(const std::optional<isolate::Slope>& slope) {
  if (!slope) return nullptr;
  const auto rate = [&](double span) {
    return span > 0 ? Json(std::llround(slope->rise / span)) : Json();
  };
  return {{"bytes_per_epoch", rate(slope->epochs)},
          {"bytes_per_second", rate(slope->seconds)},
          {"noise_bytes", std::llround(slope->noise)},
          {"steady", slope->steady}};
}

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
  return fmt::format("{} ({}): {}", finding.cause, wording::severity(finding), finding.summary);
}

std::string describe_ending(const Ending& ending) {
  if (ending.outcome == Outcome::lost) return "lost";
  const auto text = wording::outcome(ending);
  return lower_case(text.substr(0, 1)) + text.substr(1);
}

Json json_of(const Finding& finding) {
  return {{"cause", finding.cause},
          {"severity", wording::severity(finding)},
          {"confidence", wording::confidence(finding)},
          {"bytes", finding.bytes},
          {"bytes_per_epoch", or_null(finding.bytes_per_epoch)},
          {"holder", or_null(finding.holder)},
          {"summary", finding.summary}};
}

Json json_of(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) list.push_back(json_of(finding));
  return list;
}

Json json_of(const isolate::Vitals& vitals) {
  Json phases = Json::object();
  for (const auto& [name, high] : vitals.phases) {
    phases[name] = {{"peak_bytes", high.peak}, {"spike_bytes", or_null(high.spike)}};
  }
  return {{"outcome", name_of(vitals.ending.outcome)},
          {"exit_code", or_null(vitals.ending.exit_code)},
          {"signal", or_null(vitals.ending.signal)},
          {"seconds", json::seconds(vitals.duration)},
          {"epochs", vitals.epochs},
          {"peak_bytes", or_null(vitals.peak)},
          {"gpu_peak_bytes", or_null(vitals.gpu_peak)},
          {"growth", json_of_slope(vitals.slope)},
          {"gpu_growth", json_of_slope(vitals.gpu_slope)},
          {"phases", phases},
          {"findings", json_of(vitals.findings)}};
}

std::string json_document(const Json& value) {
  return value.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lowtide::cli
