#pragma once

#include <cstdint>
#include <optional>

#include "base/units.h"
#include "monitor/policy/save_detector.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// The reasons for which the user allows the job to be ended. With none, it never is.
struct StopConditions {
  std::optional<std::int64_t> epochs;
  std::optional<Seconds> duration;
  std::optional<Bytes> memory;
  bool rescue = false;

  [[nodiscard]] bool any() const { return epochs || duration || memory || rescue; }
};

/// What the user should know about the way in which the job is ended.
enum class StopRemark : std::uint8_t { waits_for_save, interrupts_save, did_not_exit };

struct RescueState {
  bool can_respond = false;  // the job takes steps, or calls should_stop()
  bool is_overdue = false;   // the job has seen the request, and its time to respond is up
  bool is_done = false;
};

/// Decides when a job is asked to stop, terminated and killed, so that no save is cut short.
class StopPolicy {
 public:
  struct Input {
    Seconds now = 0;
    Bytes memory = 0;
    bool is_critical = false;    // see critical_headroom()
    bool has_steps = false;      // so the probe can stop the job from inside, between two steps
    bool stopping = false;       // the probe is stopping the job
    bool saving = false;         // according to the probe
    bool awaits_census = false;  // that would show why the job is over its limit
    Writing writing = Writing::no;
    RescueState rescue;
  };

  enum class Action : std::uint8_t { none, await_save, terminate, kill };

  explicit StopPolicy(StopConditions conditions) : conditions_(conditions) {}

  Action decide(const Input& input);

  [[nodiscard]] const StopConditions& conditions() const { return conditions_; }

  /// Whether the job is due to stop, or will be once `input` is passed to decide().
  [[nodiscard]] bool wants_stop(const Input& input) const;

  /// Whether the probe should stop the job at its next step.
  [[nodiscard]] bool is_stop_due() const { return due_since_.has_value(); }

  [[nodiscard]] bool is_over_limit() const { return over_limit_; }
  [[nodiscard]] bool has_terminated() const { return terminated_at_.has_value(); }

  /// Nothing unless this policy is the reason that the job ends.
  [[nodiscard]] std::optional<Outcome> outcome() const;

 private:
  [[nodiscard]] bool exceeds_limit(const Input& input) const;
  [[nodiscard]] Seconds grace_period() const;
  [[nodiscard]] bool may_stop_itself(const Input& input) const;
  [[nodiscard]] bool may_await_census(const Input& input) const;
  [[nodiscard]] bool is_saving(const Input& input) const;
  void renew_grace_after_save(const Input& input, bool saving);

  StopConditions conditions_;
  bool over_limit_ = false;
  bool stopping_ = false;
  bool rescued_ = false;
  bool was_saving_ = false;
  int grace_renewals_ = 0;
  std::optional<Seconds> due_since_;
  std::optional<Seconds> grace_start_;  // the first moment with no save since the stop became due
  Seconds saves_over_at_ = 0;
  std::optional<Seconds> terminated_at_;
};

}  // namespace lowtide
