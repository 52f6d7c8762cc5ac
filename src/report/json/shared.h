#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/units.h"
#include "monitor/diagnose/explanation.h"
#include "monitor/diagnose/finding.h"

/// Private to this folder, since nlohmann's header is slow to compile.
namespace lowtide::json {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// Rounded to milliseconds.
inline Json seconds(Seconds time) {
  return std::round(time * 1000) / 1000;
}

/// On one line by default. Bytes that are not UTF-8 are replaced.
inline std::string dump(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// The same in a report, a comparison and an experiment.
Json finding_json(const Finding& finding);

/// The value of `ending`, which docs/causes.md describes.
Json ending_json(const Explanation& explanation, const EndingRecords& records);

}  // namespace lowtide::json
