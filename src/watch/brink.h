#pragma once

#include <optional>

#include "recording/records.h"

namespace lowtide {

/// Tells when a kill or a freeze may be seconds away, so that those seconds reach the disk. A job
/// that sits still near its limit costs nothing. No I/O.
class Brink {
 public:
  [[nodiscard]] bool is_due(Seconds now) const { return now >= last_look_ + interval; }

  /// Whether this moment is worth a sample and a sync.
  bool is_near(const Sample& now, Bytes limit);

 private:
  static constexpr Seconds interval = 0.5;

  Seconds last_look_ = -interval;
  std::optional<Bytes> last_room_;
  std::optional<double> last_pressure_;
};

}  // namespace lowtide
