#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace lowtide {

enum class Severity : std::uint8_t { problem, note };
enum class Confidence : std::uint8_t { confirmed, likely };

struct Finding {
  std::string cause;
  Severity severity = Severity::note;
  Confidence confidence = Confidence::likely;
  Bytes bytes = 0;  // what the remedy would have saved so far
  std::optional<Bytes> bytes_per_epoch;
  std::optional<Bytes> bytes_per_second;
  std::optional<Seconds> time_to_limit;  // from the end of the recording
  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;
};

}  // namespace lowtide
