#pragma once

#include <optional>

#include "monitor/recording/records.h"
#include "platform/file.h"

namespace lowtide::isolate {

/// The latest sample of a recording that is being written. It reads only the file's end.
std::optional<Sample> glance_at(const fs::path& recording);

}  // namespace lowtide::isolate
