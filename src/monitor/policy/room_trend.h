#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "base/units.h"

namespace lowtide {

/// How the room below a limit has been closing since training began. It compares stretches of half
/// a second or more that each hold a step, so that a validation or a save is a dip, not a slope.
class RoomTrend {
 public:
  /// `work` is any count that rises with each step.
  void add(Seconds now, Bytes room, std::int64_t work);

  /// The room of late, between dips.
  [[nodiscard]] std::optional<Bytes> level() const;

  /// Bytes a second, if they go steadily. One large allocation is not a rate.
  [[nodiscard]] double rate() const;

  /// The size of a lasting drop that keeps coming back, as with a leak at each epoch's end.
  [[nodiscard]] Bytes jump(Seconds now) const;

  /// The deepest dip that the job has come back from.
  [[nodiscard]] Bytes dip() const { return dip_; }

 private:
  struct Stretch {
    Seconds start = 0;
    Bytes first = 0;
    Bytes most = 0;
    Bytes least = 0;
    std::int64_t work = 0;  // at its start
  };

  struct Drop {
    Seconds time = 0;
    Bytes size = 0;
  };

  void close(const Stretch& stretch);
  [[nodiscard]] double rate_of_slow_steps() const;

  std::optional<Stretch> open_;
  std::deque<Stretch> closed_;
  std::deque<Drop> drops_;
  bool is_dropping_ = false;
  Bytes dip_ = 0;
};

}  // namespace lowtide
