#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"

namespace lowtide {

/// Runs parse_json() on text from the file at `path`, within the limits of limits.h. `part` names
/// the text in messages, such as "its header". Throws CorruptError or UnsupportedError.
void walk_json(const std::filesystem::path& path, std::string_view part, std::string_view text,
               const JsonVisitor& visit);

}  // namespace lowtide
