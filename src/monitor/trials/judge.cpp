#include "monitor/trials/classifier.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace lowtide::trials {
namespace {

using Kind = Problem::Kind;

constexpr double telling_share = 1.0 / 3;  // so that each of two equal leaks is clearly above it
constexpr double least_error = 0.1;        // runs differ by more than the noise within one
constexpr double most_doubt_of_a_plateau = 0.5;  // three runs overcome it
constexpr double most_background = 0.75;
constexpr double least_leak = 32.0 * MiB;  // as for a finding

/// A worker's leak moves into the trainer when there are no workers, and a census can miss.
bool may_be_one(const Finding& original, const Finding& other) {
  if (original.cause == other.cause) return true;
  return accumulates(original) && accumulates(other) &&
         (original.cause.starts_with("worker-") || original.cause == "unexplained-growth" ||
          other.cause == "unexplained-growth");
}

bool is_among(const Finding& finding, const std::vector<Finding>& findings) {
  return std::ranges::any_of(findings, std::bind_front(is_same, std::cref(finding)));
}

double rise_of(const Finding& finding, const Slope& slope) {
  return static_cast<double>(finding.bytes_per_second.value_or(0)) * slope.seconds;
}

Call repeat_if_allowed(std::span<const RunMetrics> runs, Call otherwise) {
  return runs.size() < most_runs_of_a_variant ? TrialOutcome::borderline : otherwise;
}

}  // namespace

Call call_original(std::span<const RunMetrics> runs) {
  const RunMetrics& run = runs.back();
  if (Problem::of(runs)) return TrialOutcome::reproduced;
  if (!run.has_succeeded()) return TrialOutcome::job_failed;
  if (!run.slope) return TrialOutcome::too_short;
  return is_suspicious(run) ? repeat_if_allowed(runs, TrialOutcome::healthy)
                            : TrialOutcome::healthy;
}

void Judge::take_as_baseline(const RunMetrics& minimal) {
  background_.clear();
  background_share_ = 0;
  const auto& slope = minimal.slope_on(problem_.device);
  const auto& original = problem_.original.slope_on(problem_.device);
  if (problem_.kind != Kind::growth || !slope || !original) return;

  const Finding& leading = problem_.findings.front();
  for (const Finding& finding : minimal.findings) {
    if (!is_growth(finding) || device_of(finding) != problem_.device) continue;
    const double share = rise_of(finding, *slope) / original->rise_over(*slope);
    const bool is_apart = is_among(finding, problem_.original.findings)
                              ? !is_same(finding, leading)
                              : !may_be_one(leading, finding) && share < telling_share;
    if (!is_apart) continue;
    background_.push_back(finding);
    background_share_ = std::min(background_share_ + share, most_background);
  }
}

Call Judge::call(std::span<const RunMetrics> runs) const {
  const RunMetrics& run = runs.back();
  if (std::ranges::any_of(run.findings, std::bind_front(&Judge::is_symptom, this))) {
    return TrialOutcome::reproduced;
  }
  const Call by_weight = weigh(runs);
  if (by_weight == TrialOutcome::reproduced) return TrialOutcome::reproduced;
  if (run.ran_out_of) return call_exhausted(run, by_weight);
  if (!run.has_succeeded()) return TrialOutcome::job_failed;
  if (by_weight != TrialOutcome::too_short && has_ended_early(run))
    return TrialOutcome::ended_early;
  return by_weight;
}

bool Judge::is_symptom(const Finding& finding) const {
  if (device_of(finding) != problem_.device || is_among(finding, background_)) return false;
  if (problem_.kind == Kind::exhaustion) {
    // An original that died before it trained had no time to leak.
    const bool may_have_leaked = problem_.original.epochs > 0 || !problem_.findings.empty();
    return may_have_leaked && is_problem(finding) && is_growth(finding);
  }
  if (is_growth(finding) && finding.holder && is_among(finding, problem_.findings)) return true;
  if (!is_problem(finding)) return false;
  // With no pace, it may be a cache that has filled.
  if (problem_.kind == Kind::growth && !is_growth(finding))
    return is_among(finding, problem_.findings);
  return resembles_symptom(finding);
}

bool Judge::resembles_symptom(const Finding& finding) const {
  return std::ranges::any_of(problem_.findings,
                             [&](const Finding& known) { return may_be_one(known, finding); });
}

/// Slight growth of another kind, such as the drift that workers bring.
bool Judge::is_side_effect(const Finding& finding) const {
  return !is_problem(finding) && finding.bytes < most_drift &&
         device_of(finding) == problem_.device && !is_among(finding, background_) &&
         !resembles_symptom(finding);
}

std::optional<Judge::Share> Judge::share_of(const RunMetrics& run) const {
  if (problem_.kind == Kind::growth) return share_of_growth(run);
  const auto& original = problem_.original.slope;
  if (run.slope && original && run.slope->is_idle_beside(*original)) return std::nullopt;
  Share share;
  if (problem_.kind == Kind::exhaustion) return share;
  const Finding& leading = problem_.findings.front();
  for (const Finding& finding : run.findings) {
    if (!is_same(finding, leading)) continue;
    share.value =
        static_cast<double>(finding.bytes) / static_cast<double>(std::max<Bytes>(leading.bytes, 1));
  }
  return share;
}

std::optional<Judge::Share> Judge::share_of_growth(const RunMetrics& run) const {
  const auto& slope = run.slope_on(problem_.device);
  const auto& original = problem_.original.slope_on(problem_.device);
  if (!slope || !original || slope->is_idle_beside(*original)) return std::nullopt;
  const double whole = std::max(original->rise_over(*slope), 1.0);
  const double expected = whole * (1 - background_share_);
  double excess = slope->rise - (whole * background_share_);
  for (const Finding& finding : run.findings) {
    if (is_side_effect(finding)) excess -= rise_of(finding, *slope);
  }
  const Share share{.value = excess / expected, .error = slope->error() / expected};
  if (slope->steady && excess >= least_leak) return share;
  // A rise that does not keep on is a warm-up, or a leak with a dip. Only the first would recur.
  const double doubt = std::min(share.value + share.error, most_doubt_of_a_plateau);
  return Share{.value = 0, .error = std::max(share.error, doubt)};
}

/// By the mean share of the runs, and its error.
Call Judge::weigh(std::span<const RunMetrics> runs) const {
  double sum = 0;
  double variance = 0;
  for (const RunMetrics& run : runs) {
    const auto share = share_of(run);
    if (!share) return TrialOutcome::too_short;
    sum += share->value;
    variance += std::pow(std::max(share->error, least_error), 2);
  }
  const double margin = sum - (telling_share * static_cast<double>(runs.size()));
  if (std::abs(margin) <= std::sqrt(variance))
    return repeat_if_allowed(runs, TrialOutcome::still_borderline);
  return margin > 0 ? TrialOutcome::reproduced : TrialOutcome::healthy;
}

Call Judge::call_exhausted(const RunMetrics& run, Call by_weight) const {
  const RunMetrics& original = problem_.original;
  if (run.ran_out_of != original.ran_out_of) return TrialOutcome::different_oom;
  if (problem_.kind == Kind::exhaustion) return TrialOutcome::reproduced;
  // A constant cost that does not fit ends a run at once, or with no growth before.
  const bool got_as_far = original.epochs > 1 ? 2 * run.epochs >= original.epochs
                                              : 2 * run.duration >= original.duration;
  return got_as_far && by_weight != TrialOutcome::healthy ? TrialOutcome::reproduced
                                                          : TrialOutcome::different_oom;
}

bool Judge::has_ended_early(const RunMetrics& run) const {
  const std::int64_t epochs = problem_.original.epochs;
  const std::int64_t enough = problem_.kind == Kind::exhaustion ? epochs : (epochs + 1) / 2;
  return run.ending.outcome == Outcome::exited && run.epochs < enough;
}

}  // namespace lowtide::trials
