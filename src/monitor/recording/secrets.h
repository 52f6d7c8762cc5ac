#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

/// Users attach recordings to public bug reports, so secrets must stay out of recordings.
namespace lowtide {

/// Masks values named like secrets ("--token X", "api_key=X"), passwords in URLs, and words that
/// look like keys. Also looks inside each argument, which may be a whole shell command.
std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments);
std::string mask_secrets(std::string_view text);

/// Masks every field that can hold text from the job.
void mask_secrets_in(ProbeMessage& message);

/// The variables of an environment ("NAME=value" each) that affect memory. No other is recorded.
TextMap memory_settings(const std::vector<std::string>& environment);

}  // namespace lowtide
