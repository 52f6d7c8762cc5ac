#pragma once

#include "monitor/diagnose/gpu/memory.h"
#include "report/json_values.h"

/// The JSON that docs/reference/json.md describes. A null pointer gives null.
namespace lowtide::json {

Json gpu_memory_json(const GpuMemory* memory);
Json gpu_peak_json(const GpuPeak& peak);
Json gpu_change_json(const GpuMemory* before, const GpuMemory* after);

}  // namespace lowtide::json
