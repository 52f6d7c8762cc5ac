#include "cli/vitals_json.h"

#include <cmath>

#include "monitor/recording/codec.h"
#include "report/json_finding.h"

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

}  // namespace

Json json_of(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) list.push_back(json::describe_finding(finding));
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
          {"epoch_count", vitals.epochs},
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
