#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "base/units.h"

namespace lowtide {

/// Reports the progress of a long operation, on the caller's thread. The listener can cancel the
/// operation by throwing.
class ProgressMeter {
 public:
  using Listener = std::function<void(Bytes done, Bytes total)>;
  static constexpr std::chrono::milliseconds interval{50};

  ProgressMeter() = default;
  explicit ProgressMeter(Listener listener) : listener_(std::move(listener)) {}

  void add_total(Bytes size) { total_ += size; }
  void restart() { done_ = total_ = 0; }

  /// Calls the listener at most once per `interval`. Call it while waiting too, so it can cancel.
  void advance(Bytes size = 0) {
    done_ += size;
    const auto now = std::chrono::steady_clock::now();
    if (!listener_ || now - last_report_ < interval) return;
    last_report_ = now;
    listener_(done_, std::max(done_, total_));
  }

 private:
  Listener listener_;
  Bytes done_ = 0;
  Bytes total_ = 0;
  std::chrono::steady_clock::time_point last_report_ = std::chrono::steady_clock::now();
};

}  // namespace lowtide
