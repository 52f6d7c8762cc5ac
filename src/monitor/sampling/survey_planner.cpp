#include "monitor/sampling/survey_planner.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace lowtide {
namespace {

constexpr Seconds first_routine_survey = 0.5;
constexpr Seconds routine_at_epoch_ends = 2;
constexpr Seconds routine_otherwise = 30;
constexpr Seconds kept_for_epoch_ends = 1;    // of the corrective budget
constexpr double share_per_process = 0.0001;  // of a core, for the surveys of a crowd

Bytes tolerance(Bytes estimate) {
  return std::max(16 * MiB, estimate / 100);
}

}  // namespace

void SurveyPlanner::Evidence::add(const Members& members) {
  processes = members.size();
  for (const auto& [pid, member] : members) {
    resident += member.status.rss.total();
    if (member.identity.forked) last_fork = std::max(last_fork, {member.born});
    doubt += member.inherited;
    if (member.status.rss.shared > MiB) doubt += member.status.rss.shared;
  }
}

// Copy-on-write moves no process's RSS, but it does move the machine's count of anonymous pages.
Bytes SurveyPlanner::drift(const Evidence& evidence) const {
  if (!evidence.on_machine || !elsewhere_) return 0;
  const Bytes gap = std::abs(*evidence.on_machine - evidence.estimate - *elsewhere_);
  // What a new fork shares is a guess. After that, any gap beyond the doubt is other jobs'.
  const bool has_new_fork = evidence.last_fork && evidence.last_fork >= calibrated_;
  return has_new_fork ? gap : std::min(gap, evidence.doubt);
}

bool SurveyPlanner::has_drifted(const Evidence& evidence) const {
  return drift(evidence) > tolerance(evidence.estimate) * (evidence.at_epoch_end ? 1 : 3);
}

/// One survey of hundreds of forks costs more than the corrective budget ever holds, and it is
/// there that copied pages add up the most.
bool SurveyPlanner::crowd_is_owed_one(const Evidence& evidence, Seconds cost) const {
  const bool has_settled = evidence.now >= evidence.last_fork.value_or(0) + cost;
  return evidence.processes > few_processes && has_settled && evidence.now >= next_of_a_crowd_ &&
         drift(evidence) > 4 * tolerance(evidence.estimate);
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
  kind_ = Kind::routine;
  if (has_drifted(evidence) && is_worth_it && since >= pause) {
    if (corrective_.allows(cost + (evidence.at_epoch_end ? 0 : kept_for_epoch_ends), now)) {
      kind_ = Kind::corrective;
    } else if (crowd_is_owed_one(evidence, cost)) {
      kind_ = Kind::of_a_crowd;
    }
  }
  began_ = now;
  elsewhere_at_start_.reset();
  if (evidence.on_machine) elsewhere_at_start_ = *evidence.on_machine - evidence.estimate;
  if (kind_ != Kind::routine) return true;

  // Early on, a job changes fast and may soon be over, so the gap starts short and doubles.
  const Seconds gap = std::clamp(last_.value_or(0), first_routine_survey,
                                 evidence.at_epoch_end ? routine_at_epoch_ends : routine_otherwise);
  return (since >= gap || (evidence.at_epoch_end && !last_)) && routine_.allows(cost, now);
}

void SurveyPlanner::note_survey(const Evidence& evidence, Seconds cost,
                                std::optional<Bytes> correction) {
  const bool was_needed = correction && std::abs(*correction) > tolerance(evidence.estimate) / 2;
  if (kind_ == Kind::of_a_crowd) {
    const double share =
        share_per_process * static_cast<double>(std::max(evidence.processes, few_processes));
    next_of_a_crowd_ = evidence.now + (cost / share * (correction && !was_needed ? 4 : 1));
  } else {
    (kind_ == Kind::corrective ? corrective_ : routine_).spend(cost, evidence.now);
  }
  last_ = evidence.now;
  if (!correction) return;  // it was cut short, so its cost is no guide either
  calibrated_ = began_;
  if (evidence.resident > 256 * MiB) cost_per_byte_ = cost / static_cast<double>(evidence.resident);
  // From the start: pages that were copied while it read may be missing, and must show as drift.
  if (elsewhere_at_start_) elsewhere_ = *elsewhere_at_start_ - *correction;
  if (kind_ != Kind::routine) {
    pause_ = was_needed ? 0 : std::clamp(2 * pause_, 0.5, routine_otherwise);
  }
}

}  // namespace lowtide
