#include "monitor/policy/stop_policy.h"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

constexpr Seconds default_grace = 10;  // for the next step, for clean-up, and again after SIGTERM
constexpr Seconds grace_over_limit = 3;
constexpr Seconds max_wait_for_census = 2;
constexpr Seconds grace_after_rescue = 20;
constexpr Seconds max_shutdown_time = 120;
constexpr Seconds gap_between_files = 1;  // one checkpoint is often several files
constexpr Seconds max_wait_for_open_checkpoint = 30;
constexpr Seconds max_wait_for_growing_file = 600;
constexpr int max_saves_in_rescue = 16;

}  // namespace

bool StopPolicy::exceeds_limit(const Input& input) const {
  if (conditions_.rescue && (input.is_critical || input.rescue.is_overdue)) return true;
  return conditions_.memory && input.memory > *conditions_.memory;
}

Seconds StopPolicy::grace_period() const {
  if (over_limit_) return grace_over_limit;
  return rescued_ && !terminated_at_ ? grace_after_rescue : default_grace;
}

bool StopPolicy::may_stop_itself(const Input& input) const {
  if (!over_limit_) return input.has_steps || stopping_;
  // After growth too sudden to foresee, the job still gets one step in which to be rescued.
  const bool is_far_over = conditions_.memory && input.memory > *conditions_.memory / 8 * 9;
  return conditions_.rescue && (stopping_ || (input.rescue.can_respond && !is_far_over));
}

/// The probe pauses the job for the census, but cannot pause a native call that is under way.
bool StopPolicy::may_await_census(const Input& input) const {
  const Bytes limit = conditions_.memory.value_or(0);
  return input.awaits_census && input.now < due_since_.value_or(0) + max_wait_for_census &&
         input.memory - limit <= std::max(limit / 8, 512 * MiB);
}

bool StopPolicy::wants_stop(const Input& input) const {
  const bool time_is_up = conditions_.duration && input.now >= *conditions_.duration;
  return due_since_ || time_is_up || exceeds_limit(input) || (conditions_.any() && input.stopping);
}

bool StopPolicy::is_saving(const Input& input) const {
  const Seconds waited = input.now - due_since_.value_or(input.now);
  if (input.writing == Writing::fast && waited < max_wait_for_growing_file) return true;
  const Seconds max_wait = over_limit_ ? grace_over_limit : max_wait_for_open_checkpoint;
  return input.saving || (input.writing == Writing::checkpoint_open && waited < max_wait);
}

/// A job reports its rescue only after the last save, which may have outlasted the grace period.
void StopPolicy::renew_grace_after_save(const Input& input, bool saving) {
  const bool has_save_ended = std::exchange(was_saving_, saving) && !saving;
  if (!has_save_ended || !conditions_.rescue || !over_limit_ || !input.rescue.can_respond) return;
  if (grace_renewals_ == max_saves_in_rescue) return;
  ++grace_renewals_;
  grace_start_.reset();
}

StopPolicy::Action StopPolicy::decide(const Input& input) {
  const Seconds now = input.now;
  over_limit_ = over_limit_ || exceeds_limit(input);
  if (!terminated_at_) rescued_ = input.rescue.is_done;
  const bool saving = is_saving(input);
  if (saving) saves_over_at_ = now + gap_between_files;
  renew_grace_after_save(input, saving);
  if (!wants_stop(input)) return Action::none;
  if (!due_since_) due_since_ = now;
  if (input.stopping && !stopping_) {
    stopping_ = true;
    grace_start_.reset();
    saves_over_at_ = now + gap_between_files;  // a new thread may be about to save the last epoch
  }
  // Whatever a job writes after stop(), however slowly, may be its checkpoint.
  const bool is_shutting_down =
      rescued_ && input.writing == Writing::recently && now < *due_since_ + max_shutdown_time;
  if (!saving && (!grace_start_ || is_shutting_down)) grace_start_ = now;

  // A job may save all the time, so after the grace period any gap between two saves will do.
  const bool in_grace = now < grace_start_.value_or(now) + grace_period();
  // No waiting when an OOM kill is near: that would cut a save short too, and might freeze the
  // machine.
  const bool is_urgent = over_limit_ && input.is_critical;
  if (!is_urgent && (saving || (now < saves_over_at_ && in_grace))) return Action::await_save;

  if (terminated_at_) return now >= *terminated_at_ + grace_period() ? Action::kill : Action::none;
  if (!is_urgent && may_stop_itself(input) && in_grace) return Action::none;
  if (!is_urgent && may_await_census(input)) return Action::none;
  if (input.saving) rescued_ = false;  // another rank's part of the rescue is cut short
  terminated_at_ = now;
  return Action::terminate;
}

std::optional<Outcome> StopPolicy::outcome() const {
  if (rescued_) return Outcome::rescued;
  if (!terminated_at_ && !stopping_) return std::nullopt;
  return over_limit_ ? Outcome::over_limit : Outcome::stopped;
}

}  // namespace lowtide
