#pragma once

#include <cstdint>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// The reasons for which the user allows the job to be ended. With none, it never is.
struct Bounds {
  std::optional<std::int64_t> epochs;
  std::optional<Seconds> duration;
  std::optional<Bytes> memory;
  bool rescue = false;

  [[nodiscard]] bool any() const { return epochs || duration || memory || rescue; }
};

/// Seen from outside: some file has just been written to, one is open that is named like a
/// checkpoint, or one is growing fast.
enum class Writing : std::uint8_t { no, lately, perhaps, fast };

/// With less than this left below the kernel's `limit`, a kill or a freeze is at hand.
constexpr Bytes last_headroom_of(Bytes limit) {
  return std::min(128 * MiB, limit / 16);
}

struct RescueState {
  bool can_answer = false;  // the job comes to steps or polls
  bool is_overdue = false;  // it has been told, and has had its time
  bool is_done = false;
};

struct Situation {
  Seconds now = 0;
  Bytes memory = 0;
  bool is_exhausted = false;  // see last_headroom_of
  bool has_steps = false;     // so the probe can end it from inside, between two of them
  bool stopping = false;      // the probe is doing that
  bool saving = false;        // says the probe
  Writing writing = Writing::no;
  RescueState rescue;
};

/// Decides when a job is ended, and how hard. No I/O.
class Guard {
 public:
  enum class Action : std::uint8_t { none, await_save, terminate, kill };

  explicit Guard(Bounds bounds) : bounds_(bounds) {}

  Action decide(const Situation& situation);

  [[nodiscard]] const Bounds& bounds() const { return bounds_; }

  /// Whether the job is to end, or will be once `situation` is put to `decide`.
  [[nodiscard]] bool wants_end(const Situation& situation) const;

  /// Whether the probe should end the job at its next step.
  [[nodiscard]] bool asks_to_stop() const { return due_since_.has_value(); }

  [[nodiscard]] bool is_out_of_memory() const { return over_limit_; }

  /// Nothing unless the job ends because of the guard.
  [[nodiscard]] std::optional<Outcome> outcome() const;

 private:
  [[nodiscard]] bool is_over_limit(const Situation& situation) const;
  [[nodiscard]] Seconds grace() const;
  [[nodiscard]] bool may_end_by_itself(const Situation& situation) const;
  [[nodiscard]] bool is_saving(const Situation& situation) const;

  Bounds bounds_;
  bool over_limit_ = false;
  bool stopping_ = false;
  bool rescued_ = false;
  std::optional<Seconds> due_since_;
  std::optional<Seconds> first_gap_;  // between saves, since the end became due
  Seconds calm_from_ = 0;
  std::optional<Seconds> terminated_at_;
};

}  // namespace lowtide
