#include "report/trials/sentences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "report/findings/finding_text.h"
#include "report/findings/phrases.h"
#include "report/run/sentences.h"

namespace lowtide {
namespace {

/// Always in one unit, so that the rows of a table can be compared at a glance.
std::string format_mib(double bytes, bool with_sign) {
  const double rounded = (std::round(bytes / MiB * 10) / 10) + 0.0;  // never -0
  return fmt::format("{}{:.1f} MiB", with_sign && rounded > 0 ? "+" : "", rounded);
}

const char* describe_weak_signs(const trials::RunMetrics& run) {
  if (trials::is_suspicious(run)) return "only a slight or unsteady rise";
  return std::ranges::any_of(run.findings, trials::is_problem) ? "only a constant cost" : "none";
}

std::string conclude_not_reproduced(const trials::Trial& original) {
  if (original.outcome != trials::TrialOutcome::healthy) {
    return fmt::format(
        "The problem was not reproduced, and the experiment is inconclusive: the original run {}",
        why_inconclusive(original).value_or(""));
  }
  const auto& metrics = original.metrics;
  const bool was_cut_short = metrics.ending.outcome == Outcome::stopped;
  return fmt::format(
      "The problem was not reproduced: the original run shows {} in {}, so nothing is claimed{}",
      describe_weak_signs(metrics),
      metrics.epochs > 1 ? format_count(metrics.epochs, "epoch")
                         : format_duration(metrics.duration),
      was_cut_short ? "; a slow leak needs longer runs" : "");
}

std::string conclude_none_to_blame(const trials::SearchResult& result,
                                   const trials::Problem& problem) {
  std::string text = "The minimal run has the problem too, so none of the inputs is to blame";
  const auto& minimal = result.trials.back().metrics.slope_on(problem.device);
  const auto& original = problem.original.slope_on(problem.device);
  if (problem.kind == trials::Problem::Kind::growth && minimal && original &&
      minimal->rise < original->rise_over(*minimal) * 2 / 3) {
    text += fmt::format(", although they take it from {} to {}", format_growth(minimal),
                        format_growth(original));
  }
  return text;
}

std::string conclude_blame(const trials::Experiment& experiment,
                           const trials::SearchResult& result) {
  const trials::Blame& blame = result.blame;
  if (blame.sets.empty()) {
    return "The original run has the problem, but inconclusive runs leave open which input, if "
           "any, brings it back";
  }
  std::vector<std::string> ways;
  for (const trials::Variant set : blame.sets) {
    const bool was_enough = std::ranges::any_of(result.trials, [&](const trials::Trial& trial) {
      return trial.variant == set && trial.outcome == trials::TrialOutcome::reproduced;
    });
    const char* adverb = set.size() == 1 ? " alone" : " together";
    ways.push_back(
        fmt::format("with {}{}", list_inputs(experiment, set), was_enough ? adverb : ""));
  }
  const bool is_one = blame.culprits().size() == 1;
  auto text = fmt::format("{} {} to blame: the problem comes back {}",
                          list_inputs(experiment, blame.culprits()), is_one ? "is" : "are",
                          fmt::join(ways, ", and "));
  if (blame.is_cured) text += is_one ? ", and is gone without it" : ", and is gone without them";
  if (!blame.is_smallest) text += "; there were too many smaller sets to try them all";
  if (!blame.undecided.empty()) {
    text += fmt::format("; inconclusive runs leave {} neither blamed nor cleared",
                        list_inputs(experiment, blame.undecided));
  }
  return text;
}

}  // namespace

std::string size_or_dash(std::optional<Bytes> size) {
  return size ? format_size(*size) : "-";
}

std::string format_growth(const std::optional<trials::Slope>& slope) {
  if (!slope) return "-";
  if (slope->epochs > 0) return format_mib(slope->rise / slope->epochs, true) + "/epoch";
  if (slope->seconds < 60) return format_mib(slope->rise / slope->seconds, true) + "/s";
  return format_mib(slope->rise / slope->seconds * 60, true) + "/min";
}

std::string format_noise(const std::optional<trials::Slope>& slope) {
  return slope ? format_mib(slope->noise, false) : "-";
}

std::string brief_finding(const Finding& finding) {
  return fmt::format("{} ({}): {}", name_of(finding.cause), name_of(finding.severity),
                     text_of(finding).summary);
}

std::string outcome_clause(const Ending& ending) {
  const auto text = brief_outcome(ending);
  return text.starts_with("OOM") ? text : lower_case(text.substr(0, 1)) + text.substr(1);
}

std::string list_inputs(const trials::Experiment& experiment, trials::Variant variant) {
  auto names = experiment.names_of(variant);
  const auto last = fmt::format("`{}`", names.back());
  names.pop_back();
  return names.empty() ? last : fmt::format("`{}` and {}", fmt::join(names, "`, `"), last);
}

std::string describe_problem(const trials::Problem& problem) {
  if (problem.kind != trials::Problem::Kind::exhaustion)
    return brief_finding(problem.findings.front());
  return fmt::format("Memory ran out: the original run was {} after {}.",
                     outcome_clause(problem.original.ending),
                     format_duration(problem.original.duration));
}

std::string_view result_label(trials::TrialOutcome outcome) {
  if (outcome == trials::TrialOutcome::reproduced) return "problem";
  if (outcome == trials::TrialOutcome::healthy) return "healthy";
  return outcome == trials::TrialOutcome::borderline ? "too-close" : "inconclusive";
}

std::optional<std::string> why_inconclusive(const trials::Trial& trial) {
  const auto& metrics = trial.metrics;
  switch (trial.outcome) {
    case trials::TrialOutcome::still_borderline:
      return "is still too close to call, and needs to be longer";
    case trials::TrialOutcome::job_failed:
      if (metrics.ending.outcome == Outcome::lost) return "did not start, or was not recorded";
      return fmt::format("failed ({})", outcome_clause(metrics.ending));
    case trials::TrialOutcome::different_oom:
      return "ran out of memory, but not as the original's problem would make it";
    case trials::TrialOutcome::too_short:
      return fmt::format("is too short to judge ({}, {})", format_count(metrics.epochs, "epoch"),
                         format_duration(metrics.duration));
    case trials::TrialOutcome::ended_early:
      return fmt::format("ended by itself after only {}", format_count(metrics.epochs, "epoch"));
    case trials::TrialOutcome::reproduced:
    case trials::TrialOutcome::healthy:
    case trials::TrialOutcome::borderline:
      break;
  }
  return std::nullopt;
}

std::string experiment_conclusion(const trials::Experiment& experiment,
                                  const trials::SearchResult& result) {
  if (!result.problem) return conclude_not_reproduced(result.trials.back()) + '.';
  const trials::Problem& problem = *result.problem;
  auto text = result.blame.is_in_minimal ? conclude_none_to_blame(result, problem)
                                         : conclude_blame(experiment, result);
  if (problem.kind == trials::Problem::Kind::exhaustion && problem.findings.empty()) {
    text += "; memory ran out before any growth showed, so it may be a constant cost";
  }
  return text + '.';
}

}  // namespace lowtide
