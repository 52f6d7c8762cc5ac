#include "watch/survey_planner.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace lowtide {
namespace {

constexpr Seconds first_routine_survey = 0.5;
constexpr Seconds routine_at_epoch_ends = 2;
constexpr Seconds routine_otherwise = 30;
constexpr Seconds kept_for_epoch_ends = 1;  // of the corrective budget

Bytes tolerance(Bytes estimate) {
  return std::max(16 * MiB, estimate / 100);
}

}  // namespace

// Copy-on-write moves no process's RSS, but it does move the machine's count of anonymous pages.
Bytes SurveyPlanner::drift(const Evidence& evidence) const {
  if (!evidence.may_be_off || !evidence.on_machine || !elsewhere_) return 0;
  return std::abs(*evidence.on_machine - evidence.estimate - *elsewhere_);
}

bool SurveyPlanner::has_drifted(const Evidence& evidence) const {
  return drift(evidence) > tolerance(evidence.estimate) * (evidence.at_epoch_end ? 1 : 3);
}

bool SurveyPlanner::wants_survey(const Evidence& evidence) {
  if (!elsewhere_ && evidence.on_machine) elsewhere_ = *evidence.on_machine - evidence.estimate;
  const Seconds now = evidence.now;
  const Seconds cost = cost_per_byte_ * static_cast<double>(evidence.resident);
  const Seconds since = now - last_.value_or(0);
  // Most copying follows soon after a fork, however little the surveys before it found.
  const Seconds settled = evidence.last_fork ? (now - *evidence.last_fork) / 4 : pause_;
  const Seconds pause = std::max(std::min(pause_, settled), evidence.at_epoch_end ? 0 : 0.25);
  // A survey can hold the job up, so small corrections get only a small part of its time.
  const bool is_worth_it = drift(evidence) > 4 * tolerance(evidence.estimate) || since >= 50 * cost;
  correcting_ = has_drifted(evidence) && is_worth_it && since >= pause &&
                corrective_.allows(cost + (evidence.at_epoch_end ? 0 : kept_for_epoch_ends), now);
  elsewhere_at_start_.reset();
  if (evidence.on_machine) elsewhere_at_start_ = *evidence.on_machine - evidence.estimate;
  if (correcting_) return true;

  // Early on, a job changes fast and may soon be over, so the gap starts short and doubles.
  const Seconds gap = std::clamp(last_.value_or(0), first_routine_survey,
                                 evidence.at_epoch_end ? routine_at_epoch_ends : routine_otherwise);
  return (since >= gap || (evidence.at_epoch_end && !last_)) && routine_.allows(cost, now);
}

void SurveyPlanner::note_survey(const Evidence& evidence, Seconds cost,
                                std::optional<Bytes> correction) {
  (correcting_ ? corrective_ : routine_).spend(cost, evidence.now);
  last_ = evidence.now;
  if (evidence.resident > 256 * MiB) cost_per_byte_ = cost / static_cast<double>(evidence.resident);
  // From the start: pages that were copied while it read may be missing, and must show as drift.
  if (correction && elsewhere_at_start_) elsewhere_ = *elsewhere_at_start_ - *correction;
  if (std::exchange(correcting_, false) && correction) {
    const bool was_needed = std::abs(*correction) > tolerance(evidence.estimate) / 2;
    pause_ = was_needed ? 0 : std::clamp(2 * pause_, 0.5, routine_otherwise);
  }
}

}  // namespace lowtide
