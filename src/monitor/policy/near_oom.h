#pragma once

#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// Detects that a kill or a freeze may be seconds away, so that those seconds reach the disk. Only
/// new lows of headroom count, so a job that stays or swings near its limit costs nothing.
class NearOom {
 public:
  /// Whether this moment is worth a sample and a sync.
  bool is_near(const Sample& now, Bytes limit);

 private:
  struct Low {
    Seconds time = 0;
    Bytes headroom = 0;
  };

  bool is_running_out(const Low& now);

  std::optional<Low> low_;
  std::optional<double> last_pressure_;
};

}  // namespace lowtide
