#include "monitor/policy/guard.h"

namespace lowtide {
namespace {

constexpr Seconds patience = 10;  // for the next step, for clean-up, and again after SIGTERM
constexpr Seconds patience_over_limit = 3;
constexpr Seconds patience_once_rescued = 20;
constexpr Seconds longest_winding_down = 120;
constexpr Seconds calm_after_save = 1;  // one checkpoint is often several files
constexpr Seconds longest_doubtful_save = 30;
constexpr Seconds longest_guessed_save = 600;

}  // namespace

bool Guard::is_over_limit(const Situation& situation) const {
  if (bounds_.rescue && (situation.is_exhausted || situation.rescue.is_overdue)) return true;
  return bounds_.memory && situation.memory > *bounds_.memory;
}

Seconds Guard::grace() const {
  if (over_limit_) return patience_over_limit;
  return rescued_ && !terminated_at_ ? patience_once_rescued : patience;
}

bool Guard::may_end_by_itself(const Situation& situation) const {
  if (!over_limit_) return situation.has_steps || stopping_;
  // Growth too sudden to foresee still gets a step in which to be rescued.
  const bool is_far_over = bounds_.memory && situation.memory > *bounds_.memory / 8 * 9;
  return bounds_.rescue && (stopping_ || (situation.rescue.can_answer && !is_far_over));
}

bool Guard::wants_end(const Situation& situation) const {
  const bool time_is_up = bounds_.duration && situation.now >= *bounds_.duration;
  return due_since_ || time_is_up || is_over_limit(situation) ||
         (bounds_.any() && situation.stopping);
}

bool Guard::is_saving(const Situation& situation) const {
  const Seconds waited = situation.now - due_since_.value_or(situation.now);
  if (situation.writing == Writing::fast && waited < longest_guessed_save) return true;
  const Seconds doubt = over_limit_ ? patience_over_limit : longest_doubtful_save;
  return situation.saving || (situation.writing == Writing::perhaps && waited < doubt);
}

Guard::Action Guard::decide(const Situation& situation) {
  const Seconds now = situation.now;
  over_limit_ = over_limit_ || is_over_limit(situation);
  if (!terminated_at_) rescued_ = situation.rescue.is_done;
  const bool saving = is_saving(situation);
  if (saving) calm_from_ = now + calm_after_save;
  if (!wants_end(situation)) return Action::none;
  if (!due_since_) due_since_ = now;
  if (situation.stopping && !stopping_) {
    stopping_ = true;
    first_gap_.reset();
    calm_from_ = now + calm_after_save;  // a thread may have been started to save the last epoch
  }
  // What a job writes after stop(), however slowly, may be its checkpoint.
  const bool is_winding_down =
      rescued_ && situation.writing == Writing::lately && now < *due_since_ + longest_winding_down;
  if (!saving && (!first_gap_ || is_winding_down)) first_gap_ = now;

  // A job that saves all the time is never calm, so in the end any gap will do.
  const bool is_patient = now < first_gap_.value_or(now) + grace();
  // The kernel's kill would tear the file just the same, and might freeze the machine first.
  const bool is_urgent = over_limit_ && situation.is_exhausted;
  if (!is_urgent && (saving || (now < calm_from_ && is_patient))) return Action::await_save;

  if (terminated_at_) return now >= *terminated_at_ + grace() ? Action::kill : Action::none;
  if (!is_urgent && may_end_by_itself(situation) && is_patient) return Action::none;
  if (situation.saving) rescued_ = false;  // another rank's part is cut off
  terminated_at_ = now;
  return Action::terminate;
}

std::optional<Outcome> Guard::outcome() const {
  if (rescued_) return Outcome::rescued;
  if (!terminated_at_ && !stopping_) return std::nullopt;
  return over_limit_ ? Outcome::over_limit : Outcome::stopped;
}

}  // namespace lowtide
