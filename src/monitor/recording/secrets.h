#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

/// Recordings get attached to public bug reports, so secrets are kept out of them.
namespace lowtide {

/// Masks values named like secrets ("--token X", "api_key=X"), passwords in URLs, and words that
/// look like keys. It also looks inside an argument, which may be a whole shell command.
std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments);
std::string mask_secrets(std::string_view text);

/// The only part of an environment ("NAME=value" each) that is recorded.
TextMap memory_settings(const std::vector<std::string>& environment);

}  // namespace lowtide
