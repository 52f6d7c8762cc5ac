#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "report/document/document.h"
#include "report/json_values.h"

namespace lowtide {

/// The JSON report that docs/reference/json.md describes. `fields` come before its own.
void write_run_json(const TextSink& write, const RunSummary& summary, const Diagnosis& diagnosis,
                    json::Json fields = {});

namespace json {

Json finding_json(const Finding& finding);

/// The value of `ending`, which docs/reference/json.md describes.
Json ending_json(const Explanation& explanation, const EndingRecords& records);

}  // namespace json
}  // namespace lowtide
