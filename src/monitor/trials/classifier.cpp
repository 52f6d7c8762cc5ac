#include "monitor/trials/classifier.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace lowtide::trials {
namespace {

using Kind = Problem::Kind;

constexpr std::size_t max_runs_per_variant = 3;
constexpr double share_threshold = 1.0 / 3;  // so that each of two equal leaks is clearly above it
constexpr double min_share_error = 0.1;      // runs differ by more than the noise within one run
constexpr double max_plateau_error = 0.5;    // low enough that three runs give an answer
constexpr double max_background_share = 0.75;
constexpr double min_leak = 32.0 * MiB;  // the same as for a finding
constexpr double min_suspicious_rise = 48.0 * MiB;
constexpr Bytes max_healthy_drift = 128 * MiB;  // over a short run

/// The causes of one leak can differ between runs: a worker's leak moves into the trainer when
/// there are no workers, and a census can miss the holder.
bool may_be_same_leak(const Finding& original, const Finding& other) {
  if (original.cause == other.cause) return true;
  return accumulates(original) && accumulates(other) &&
         (name_of(original.cause).starts_with("worker-") ||
          original.cause == Cause::unexplained_growth || other.cause == Cause::unexplained_growth);
}

bool is_among(const Finding& finding, const std::vector<Finding>& findings) {
  return std::ranges::any_of(findings, std::bind_front(is_same, std::cref(finding)));
}

double rise_of(const Finding& finding, const Slope& slope) {
  return static_cast<double>(finding.bytes_per_second.value_or(0)) * slope.seconds;
}

TrialOutcome repeat_if_allowed(std::span<const RunMetrics> runs, TrialOutcome otherwise) {
  return runs.size() < max_runs_per_variant ? TrialOutcome::borderline : otherwise;
}

/// A short trial may rate fatal growth as only a note. Such a note counts as the problem if it is
/// more than drift, and an earlier run had growth too.
bool recurs(const Finding& note, std::span<const RunMetrics> earlier) {
  const auto is_similar = [&](const Finding& other) {
    return is_growth(other) && other.on_gpu == note.on_gpu;
  };
  const auto has_similar = [&](const RunMetrics& run) {
    return std::ranges::any_of(run.findings, is_similar);
  };
  return (note.confidence == Confidence::confirmed || note.bytes >= max_healthy_drift) &&
         std::ranges::any_of(earlier, has_similar);
}

std::vector<Finding> accumulating_problems(const RunMetrics& run, Device device) {
  auto found = run.findings;
  std::erase_if(found, [&](const Finding& finding) {
    return !is_problem(finding) || !accumulates(finding) || device_of(finding) != device;
  });
  return found;
}

}  // namespace

bool is_suspicious(const RunMetrics& run) {
  const auto rises = [](const std::optional<Slope>& slope) {
    return slope && slope->rise >= std::max(min_suspicious_rise, slope->error());
  };
  return std::ranges::any_of(run.findings, is_growth) || rises(run.slope) || rises(run.gpu_slope);
}

std::optional<Problem> Problem::of(std::span<const RunMetrics> runs) {
  const RunMetrics& run = runs.back();
  for (const Finding& finding : run.findings) {
    const Device device = device_of(finding);
    const bool other_device_ran_out = run.ran_out_of && run.ran_out_of != device;
    if (!is_growth(finding) || other_device_ran_out) continue;
    if (!is_problem(finding) && !recurs(finding, runs.first(runs.size() - 1))) continue;
    auto findings = accumulating_problems(run, device);
    std::erase_if(findings, [&](const Finding& other) { return is_same(finding, other); });
    findings.insert(findings.begin(), finding);
    return Problem{Kind::growth, device, findings, run};
  }
  if (const auto device = run.ran_out_of) {
    return Problem{Kind::exhaustion, *device, accumulating_problems(run, *device), run};
  }
  for (const Finding& finding : run.findings) {
    // A constant cost, such as the queue that any workers need, counts only if the job failed.
    const bool is_constant =
        finding.cause == Cause::loader_queue || finding.cause == Cause::idle_weights;
    if (is_problem(finding) && !(is_constant && run.has_succeeded())) {
      return Problem{Kind::finding, device_of(finding), {finding}, run};
    }
  }
  return std::nullopt;
}

TrialOutcome classify_original(std::span<const RunMetrics> runs) {
  const RunMetrics& run = runs.back();
  if (Problem::of(runs)) return TrialOutcome::reproduced;
  if (!run.has_succeeded()) return TrialOutcome::job_failed;
  if (!run.slope) return TrialOutcome::too_short;
  return is_suspicious(run) ? repeat_if_allowed(runs, TrialOutcome::healthy)
                            : TrialOutcome::healthy;
}

void TrialClassifier::set_baseline(const RunMetrics& minimal) {
  background_.clear();
  background_share_ = 0;
  const auto& slope = minimal.slope_on(problem_.device);
  const auto& original = problem_.original.slope_on(problem_.device);
  if (problem_.kind != Kind::growth || !slope || !original) return;

  const Finding& main_finding = problem_.findings.front();
  for (const Finding& finding : minimal.findings) {
    if (!is_growth(finding) || device_of(finding) != problem_.device) continue;
    const double share = rise_of(finding, *slope) / original->rise_over(*slope);
    const bool is_separate =
        is_among(finding, problem_.original.findings)
            ? !is_same(finding, main_finding)
            : !may_be_same_leak(main_finding, finding) && share < share_threshold;
    if (!is_separate) continue;
    background_.push_back(finding);
    background_share_ = std::min(background_share_ + share, max_background_share);
  }
}

TrialOutcome TrialClassifier::classify(std::span<const RunMetrics> runs) const {
  const RunMetrics& run = runs.back();
  if (std::ranges::any_of(run.findings, std::bind_front(&TrialClassifier::proves_problem, this))) {
    return TrialOutcome::reproduced;
  }
  const TrialOutcome by_share = classify_by_share(runs);
  if (by_share == TrialOutcome::reproduced) return TrialOutcome::reproduced;
  if (run.ran_out_of) return classify_oom(run, by_share);
  if (!run.has_succeeded()) return TrialOutcome::job_failed;
  if (by_share != TrialOutcome::too_short && has_ended_early(run)) return TrialOutcome::ended_early;
  return by_share;
}

bool TrialClassifier::proves_problem(const Finding& finding) const {
  if (device_of(finding) != problem_.device || is_among(finding, background_)) return false;
  if (problem_.kind == Kind::exhaustion) {
    // An original that died before it trained had no time to leak.
    const bool may_have_leaked = problem_.original.epochs > 0 || !problem_.findings.empty();
    return may_have_leaked && is_problem(finding) && is_growth(finding);
  }
  if (is_growth(finding) && finding.holder && is_among(finding, problem_.findings)) return true;
  if (!is_problem(finding)) return false;
  // A finding with no rate may be a cache that has filled up.
  if (problem_.kind == Kind::growth && !is_growth(finding))
    return is_among(finding, problem_.findings);
  return resembles_problem(finding);
}

bool TrialClassifier::resembles_problem(const Finding& finding) const {
  return std::ranges::any_of(
      problem_.findings, [&](const Finding& known) { return may_be_same_leak(known, finding); });
}

/// Slight growth of another kind, such as the drift that workers bring.
bool TrialClassifier::is_side_effect(const Finding& finding) const {
  return !is_problem(finding) && finding.bytes < max_healthy_drift &&
         device_of(finding) == problem_.device && !is_among(finding, background_) &&
         !resembles_problem(finding);
}

std::optional<TrialClassifier::Share> TrialClassifier::share_of(const RunMetrics& run) const {
  if (problem_.kind == Kind::growth) return share_of_growth(run);
  const auto& original = problem_.original.slope;
  if (run.slope && original && run.slope->is_idle_beside(*original)) return std::nullopt;
  Share share;
  if (problem_.kind == Kind::exhaustion) return share;
  const Finding& main_finding = problem_.findings.front();
  for (const Finding& finding : run.findings) {
    if (!is_same(finding, main_finding)) continue;
    share.value = static_cast<double>(finding.bytes) /
                  static_cast<double>(std::max<Bytes>(main_finding.bytes, 1));
  }
  return share;
}

std::optional<TrialClassifier::Share> TrialClassifier::share_of_growth(
    const RunMetrics& run) const {
  const auto& slope = run.slope_on(problem_.device);
  const auto& original = problem_.original.slope_on(problem_.device);
  if (!slope || !original || slope->is_idle_beside(*original)) return std::nullopt;
  const double original_rise = std::max(original->rise_over(*slope), 1.0);
  const double expected = original_rise * (1 - background_share_);
  double excess = slope->rise - (original_rise * background_share_);
  for (const Finding& finding : run.findings) {
    if (is_side_effect(finding)) excess -= rise_of(finding, *slope);
  }
  const Share share{.value = excess / expected, .error = slope->error() / expected};
  if (slope->steady && excess >= min_leak) return share;
  // A rise that stops is a warm-up, or a leak with a dip. Only a warm-up would stop in every run.
  const double plateau_error = std::min(share.value + share.error, max_plateau_error);
  return Share{.value = 0, .error = std::max(share.error, plateau_error)};
}

/// Compares the mean share of the runs with the threshold, allowing for the mean's error.
TrialOutcome TrialClassifier::classify_by_share(std::span<const RunMetrics> runs) const {
  double sum = 0;
  double variance = 0;
  for (const RunMetrics& run : runs) {
    const auto share = share_of(run);
    if (!share) return TrialOutcome::too_short;
    sum += share->value;
    variance += std::pow(std::max(share->error, min_share_error), 2);
  }
  const double margin = sum - (share_threshold * static_cast<double>(runs.size()));
  if (std::abs(margin) <= std::sqrt(variance))
    return repeat_if_allowed(runs, TrialOutcome::still_borderline);
  return margin > 0 ? TrialOutcome::reproduced : TrialOutcome::healthy;
}

TrialOutcome TrialClassifier::classify_oom(const RunMetrics& run, TrialOutcome by_share) const {
  const RunMetrics& original = problem_.original;
  if (run.ran_out_of != original.ran_out_of) return TrialOutcome::different_oom;
  if (problem_.kind == Kind::exhaustion) return TrialOutcome::reproduced;
  // A run that fails much earlier, or with no growth first, has a constant cost that does not fit.
  const bool got_as_far = original.epochs > 1 ? 2 * run.epochs >= original.epochs
                                              : 2 * run.duration >= original.duration;
  return got_as_far && by_share != TrialOutcome::healthy ? TrialOutcome::reproduced
                                                         : TrialOutcome::different_oom;
}

bool TrialClassifier::has_ended_early(const RunMetrics& run) const {
  const std::int64_t epochs = problem_.original.epochs;
  const std::int64_t enough = problem_.kind == Kind::exhaustion ? epochs : (epochs + 1) / 2;
  return run.ending.outcome == Outcome::exited && run.epochs < enough;
}

}  // namespace lowtide::trials
