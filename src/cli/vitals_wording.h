#pragma once

#include <optional>
#include <string>

#include "monitor/trials/vitals.h"

/// What `isolate` and `compare` both say of a run. A dash is unknown.
namespace lowtide::cli {

std::string size_or_dash(std::optional<Bytes> size);
std::string signed_size(double bytes);  // "+48.0 MiB"

std::string describe_pace(const std::optional<isolate::Slope>& slope);  // "+48.0 MiB/epoch"
std::string describe_noise(const std::optional<isolate::Slope>& slope);
std::string describe_finding(const Finding& finding);

/// "exited with code 1", to go inside a sentence.
std::string describe_ending(const Ending& ending);

}  // namespace lowtide::cli
