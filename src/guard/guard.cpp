#include "guard/guard.h"

namespace lowtide {
namespace {

constexpr Seconds patience = 10;  // for the next step, for clean-up, and again after SIGTERM
constexpr Seconds patience_over_limit = 3;
constexpr Seconds calm_after_save = 1;  // one checkpoint is often several files
constexpr Seconds longest_guessed_save = 600;
constexpr Bytes last_headroom = 128 * MiB;

}  // namespace

bool Guard::is_over_limit(const Situation& situation) const {
  return bounds_.memory && situation.memory > *bounds_.memory;
}

bool Guard::wants_end(const Situation& situation) const {
  const bool time_is_up = bounds_.duration && situation.now >= *bounds_.duration;
  return due_since_ || time_is_up || is_over_limit(situation) ||
         (bounds_.any() && situation.stopping);
}

bool Guard::must_wait_for_save(const Situation& situation, Seconds waited) const {
  // The kernel's kill would tear the file just the same, and might freeze the machine first.
  if (over_limit_ && situation.headroom && *situation.headroom < last_headroom) return false;
  if (situation.saving) return true;
  if (situation.writing && waited < longest_guessed_save) return true;
  return last_save_ && situation.now < *last_save_ + calm_after_save && waited < patience;
}

Guard::Action Guard::decide(const Situation& situation) {
  if (situation.saving || situation.writing) last_save_ = situation.now;
  if (!wants_end(situation)) return Action::none;
  over_limit_ = over_limit_ || is_over_limit(situation);
  if (!due_since_ || (situation.stopping && !stopping_)) due_since_ = situation.now;
  stopping_ = stopping_ || situation.stopping;

  const Seconds waited = situation.now - *due_since_;
  if (must_wait_for_save(situation, waited)) return Action::none;
  if (terminated_at_) {
    const Seconds grace = over_limit_ ? patience_over_limit : patience;
    return situation.now >= *terminated_at_ + grace ? Action::kill : Action::none;
  }
  const bool ends_by_itself = (situation.has_steps || stopping_) && !situation.trainer_left;
  if (ends_by_itself && !over_limit_ && waited < patience) return Action::none;
  terminated_at_ = situation.now;
  return Action::terminate;
}

std::optional<Outcome> Guard::outcome() const {
  if (!terminated_at_ && !stopping_) return std::nullopt;
  return over_limit_ ? Outcome::over_limit : Outcome::stopped;
}

}  // namespace lowtide
