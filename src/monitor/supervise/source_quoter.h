#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The strings like "train.py:41" in a message from the probe, in whichever field they are.
std::vector<std::string> locations_in(std::string_view json);

/// Reads the lines of the job's source that the probe names, so that the recording has their text.
class SourceQuoter {
 public:
  using Time = std::chrono::system_clock::time_point;

  /// Masked. Nothing if the line has been quoted before or cannot be read, or if its file was
  /// changed after `process_start`, and so may not be what the process runs.
  std::optional<SourceLine> quote(const std::string& location, Time process_start);

  /// Makes a notebook's cell known, as if it were a file.
  void add(Cell cell);

 private:
  const std::string& source_of(const std::string& file, Time process_start);

  std::set<std::string> seen_;
  std::map<std::string, std::string> sources_;  // as first read; empty if unusable
  Bytes source_bytes_ = 0;
};

}  // namespace lowtide
