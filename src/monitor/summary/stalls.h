#pragma once

#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// The stretches of a run in which tasks mostly waited for memory.
struct Thrashing {
  Seconds from = 0;
  Seconds to = 0;
  Seconds stalled = 0;  // the time lost between those
  double peak = 0;      // the highest percentage over ten seconds
  std::optional<Bytes> swap;
};

/// Finds thrashing in the pressure that samples carry.
class Stalls {
 public:
  /// Whether this much pressure is worth a closer look.
  static bool is_high(const Sample& sample);

  void add(const Sample& sample);

  [[nodiscard]] std::optional<Thrashing> thrashing() const;

 private:
  struct Reading {
    Seconds time = 0;
    double share = 0;
  };

  std::optional<Reading> previous_;
  std::optional<Thrashing> current_;
  std::optional<Thrashing> past_;
};

}  // namespace lowtide
