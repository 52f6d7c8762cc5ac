#pragma once

#include <string>
#include <vector>

#include "monitor/trials/vitals.h"
#include "report/json_values.h"

/// What the JSON of `isolate` and of `compare` both hold of a run.
namespace lowtide::cli {

json::Json json_of(const std::vector<Finding>& findings);
json::Json json_of(const isolate::Vitals& vitals);

/// Indented, with a line feed at the end.
std::string json_document(const json::Json& value);

}  // namespace lowtide::cli
