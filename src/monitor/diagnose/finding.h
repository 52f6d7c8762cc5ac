#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace lowtide {

enum class Severity : std::uint8_t { problem, note };
enum class Confidence : std::uint8_t { confirmed, likely };

inline std::string_view name_of(Severity severity) {
  return severity == Severity::problem ? "problem" : "note";
}

inline std::string_view name_of(Confidence confidence) {
  return confidence == Confidence::confirmed ? "confirmed" : "likely";
}

struct Finding {
  std::string cause;
  Severity severity = Severity::note;
  Confidence confidence = Confidence::likely;
  Bytes bytes = 0;  // what the remedy would have saved so far
  std::optional<Bytes> bytes_per_epoch;
  std::optional<Bytes> bytes_per_second;
  std::optional<Seconds> time_to_limit;  // from the end of the recording
  std::optional<std::int64_t> rank;      // if only one shows it
  std::optional<std::size_t> node;       // likewise, of a run that has several
  bool is_elsewhere = false;             // its times are not those of the node that is shown
  std::optional<std::int64_t> attempt;   // unless it is the last
  std::optional<std::string> holder;     // the path from a variable to what holds the memory
  bool on_gpu = false;                   // so `bytes` and the rates are device memory
  Seconds from = 0;  // the part of the run that shows it; one moment for a spike
  Seconds to = 0;
  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;
};

}  // namespace lowtide
