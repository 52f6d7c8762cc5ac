#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "base/units.h"

namespace lowtide {

/// Tells whoever asked for long work how far it is, on their own thread. They stop it by throwing.
class Ticker {
 public:
  using Listener = std::function<void(Bytes done, Bytes total)>;
  static constexpr std::chrono::milliseconds interval{50};

  Ticker() = default;
  explicit Ticker(Listener listener) : listener_(std::move(listener)) {}

  void expect(Bytes more) { total_ += more; }
  void restart() { done_ = total_ = 0; }

  /// Call it often, while waiting too.
  void tick(Bytes more = 0) {
    done_ += more;
    const auto now = std::chrono::steady_clock::now();
    if (!listener_ || now - told_ < interval) return;
    told_ = now;
    listener_(done_, std::max(done_, total_));
  }

 private:
  Listener listener_;
  Bytes done_ = 0;
  Bytes total_ = 0;
  std::chrono::steady_clock::time_point told_ = std::chrono::steady_clock::now();
};

}  // namespace lowtide
