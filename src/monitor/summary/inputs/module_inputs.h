#pragma once

#include <map>
#include <optional>
#include <utility>

#include "monitor/recording/records.h"

namespace lowtide {

/// What --watch-inputs has seen.
struct ModuleInputs {
  static constexpr std::size_t max_ranges = 2048;

  struct Range : InputRange {
    Seconds time = 0;  // of the first report
  };

  void add(const ProbeMessage& message) {
    for (const InputRange& range : message.input_ranges) {
      const std::pair key(message.pid, range.id);
      if (ranges.size() >= max_ranges && !ranges.contains(key)) continue;
      const auto entry = ranges.try_emplace(key, Range{range, message.time}).first;
      entry->second = {range, entry->second.time};
    }
    if (message.nan && !first_nan) {
      first_nan = message.nan;
      first_nan_time = message.time;
    }
  }

  std::map<std::pair<Pid, std::int64_t>, Range> ranges;  // by process and id
  std::optional<NanCall> first_nan;                      // later ones are its consequences
  Seconds first_nan_time = 0;
};

}  // namespace lowtide
