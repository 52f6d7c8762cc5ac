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
  return (note.confidence == Confidence::confirmed || note.judged_bytes() >= max_healthy_drift) &&
         std::ranges::any_of(earlier, has_similar);
}

std::vector<Finding> accumulating_problems(const RunMetrics& run, Device device) {
  auto found = run.findings;
  std::erase_if(found, [&](const Finding& finding) {
    return !is_problem(finding) || !accumulates(finding) || device_of(finding) != device;
  });
  return found;
}

bool resembles_problem(const Problem& problem, const Finding& finding) {
  return std::ranges::any_of(
      problem.findings, [&](const Finding& known) { return may_be_same_leak(known, finding); });
}

bool proves_problem(const Problem& problem, const Finding& finding) {
  if (device_of(finding) != problem.device || is_among(finding, problem.background)) return false;
  if (problem.kind == Kind::exhaustion) {
    // An original that died before it trained had no time to leak.
    const bool may_have_leaked = problem.original.epochs > 0 || !problem.findings.empty();
    return may_have_leaked && is_problem(finding) && is_growth(finding);
  }
  if (is_growth(finding) && finding.holder && is_among(finding, problem.findings)) return true;
  if (!is_problem(finding)) return false;
  // A finding with no rate may be a cache that has filled up.
  const bool lacks_rate = problem.kind == Kind::growth && !is_growth(finding);
  return lacks_rate ? is_among(finding, problem.findings) : resembles_problem(problem, finding);
}

/// Slight growth of another kind, such as the drift that workers bring.
bool is_side_effect(const Problem& problem, const Finding& finding) {
  return !is_problem(finding) && finding.judged_bytes() < max_healthy_drift &&
         device_of(finding) == problem.device && !is_among(finding, problem.background) &&
         !resembles_problem(problem, finding);
}

/// How much of the original's problem a run has: 0 is none, and 1 is all.
struct Share {
  double value = 0;
  double error = 0;
};

std::optional<Share> share_of_growth(const Problem& problem, const RunMetrics& run) {
  const auto& slope = run.slope_on(problem.device);
  const auto& original = problem.original.slope_on(problem.device);
  if (!slope || !original || slope->is_idle_beside(*original)) return std::nullopt;
  const double original_rise = std::max(original->rise_over(*slope), 1.0);
  const double expected = original_rise * (1 - problem.background_share);
  double excess = slope->rise - (original_rise * problem.background_share);
  for (const Finding& finding : run.findings) {
    if (is_side_effect(problem, finding)) excess -= rise_of(finding, *slope);
  }
  const Share share{.value = excess / expected, .error = slope->error() / expected};
  if (slope->steady && excess >= min_leak) return share;
  // A rise that stops is a warm-up, or a leak with a dip. Only a warm-up would stop in every run.
  const double plateau_error = std::min(share.value + share.error, max_plateau_error);
  return Share{.value = 0, .error = std::max(share.error, plateau_error)};
}

std::optional<Share> share_of(const Problem& problem, const RunMetrics& run) {
  if (problem.kind == Kind::growth) return share_of_growth(problem, run);
  const auto& original = problem.original.slope;
  if (run.slope && original && run.slope->is_idle_beside(*original)) return std::nullopt;
  Share share;
  if (problem.kind == Kind::exhaustion) return share;
  const Finding& main_finding = problem.findings.front();
  for (const Finding& finding : run.findings) {
    if (!is_same(finding, main_finding)) continue;
    share.value = static_cast<double>(finding.bytes) /
                  static_cast<double>(std::max<Bytes>(main_finding.bytes, 1));
  }
  return share;
}

/// Compares the mean share of the runs with the threshold, allowing for the mean's error.
TrialOutcome classify_by_share(const Problem& problem, std::span<const RunMetrics> runs) {
  double sum = 0;
  double variance = 0;
  for (const RunMetrics& run : runs) {
    const auto share = share_of(problem, run);
    if (!share) return TrialOutcome::too_short;
    sum += share->value;
    variance += std::pow(std::max(share->error, min_share_error), 2);
  }
  const double margin = sum - (share_threshold * static_cast<double>(runs.size()));
  const bool is_unclear = std::abs(margin) <= std::sqrt(variance);
  if (is_unclear) return repeat_if_allowed(runs, TrialOutcome::still_borderline);
  return margin > 0 ? TrialOutcome::reproduced : TrialOutcome::healthy;
}

TrialOutcome classify_oom(const Problem& problem, const RunMetrics& run, TrialOutcome by_share) {
  const RunMetrics& original = problem.original;
  if (run.ran_out_of != original.ran_out_of) return TrialOutcome::different_oom;
  if (problem.kind == Kind::exhaustion) return TrialOutcome::reproduced;
  // A run that fails much earlier, or with no growth first, has a constant cost that does not fit.
  const bool got_as_far = original.epochs > 1 ? 2 * run.epochs >= original.epochs
                                              : 2 * run.duration >= original.duration;
  return got_as_far && by_share != TrialOutcome::healthy ? TrialOutcome::reproduced
                                                         : TrialOutcome::different_oom;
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

void Problem::set_background(const RunMetrics& minimal) {
  background.clear();
  background_share = 0;
  const auto& slope = minimal.slope_on(device);
  const auto& original_slope = original.slope_on(device);
  if (kind != Kind::growth || !slope || !original_slope) return;

  const Finding& main_finding = findings.front();
  for (const Finding& finding : minimal.findings) {
    if (!is_growth(finding) || device_of(finding) != device) continue;
    const double share = rise_of(finding, *slope) / original_slope->rise_over(*slope);
    const bool is_separate =
        is_among(finding, original.findings)
            ? !is_same(finding, main_finding)
            : !may_be_same_leak(main_finding, finding) && share < share_threshold;
    if (!is_separate) continue;
    background.push_back(finding);
    background_share = std::min(background_share + share, max_background_share);
  }
}

TrialOutcome classify(const Problem& problem, std::span<const RunMetrics> runs) {
  const RunMetrics& run = runs.back();
  const auto is_proof = std::bind_front(proves_problem, std::cref(problem));
  if (std::ranges::any_of(run.findings, is_proof)) return TrialOutcome::reproduced;
  const TrialOutcome by_share = classify_by_share(problem, runs);
  if (by_share == TrialOutcome::reproduced) return by_share;
  if (run.ran_out_of) return classify_oom(problem, run, by_share);
  if (!run.has_succeeded()) return TrialOutcome::job_failed;
  const std::int64_t epochs = problem.original.epochs;
  const std::int64_t min_epochs = problem.kind == Kind::exhaustion ? epochs : (epochs + 1) / 2;
  const bool ended_early = run.ending.outcome == Outcome::exited && run.epochs < min_epochs;
  return ended_early && by_share != TrialOutcome::too_short ? TrialOutcome::ended_early : by_share;
}

}  // namespace lowtide::trials
