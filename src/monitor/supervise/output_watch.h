#pragma once

#include <map>
#include <optional>

#include "monitor/policy/guard.h"
#include "monitor/sampling/tree.h"

namespace lowtide {

/// Guesses from a job's open files at saves that the probe cannot see: pickle, a BytesIO that is
/// written out later, or any save in a job with no probe.
class OutputWatch {
 public:
  Writing look(const Members& members, Seconds now);

  /// The file that the last look suspected.
  [[nodiscard]] const fs::path& suspect() const { return suspect_; }

 private:
  struct Seen {
    Bytes size = 0;
    bool grew = false;  // in the interval before
  };

  std::map<fs::path, Seen> seen_;
  Seconds seen_at_ = 0;
  fs::path suspect_;
};

}  // namespace lowtide
