#include "cli/isolate_wording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/vitals_wording.h"
#include "monitor/diagnose/wording.h"

namespace lowtide::cli {
namespace {

using isolate::Call;
using isolate::Experiment;
using isolate::Result;
using isolate::Symptom;
using isolate::Trial;
using isolate::Variant;

/// "`a`, `b` and `c`".
std::string listed(const Experiment& experiment, Variant variant) {
  auto names = experiment.names_of(variant);
  const auto last = fmt::format("`{}`", names.back());
  names.pop_back();
  return names.empty() ? last : fmt::format("`{}` and {}", fmt::join(names, "`, `"), last);
}

const char* what_little_shows(const isolate::Vitals& run) {
  if (isolate::is_suspicious(run)) return "only a slight or unsteady rise";
  return std::ranges::any_of(run.findings, isolate::is_problem) ? "only a constant cost" : "none";
}

std::string not_reproduced(const Trial& original) {
  if (original.call != Call::absent) {
    return fmt::format(
        "The problem was not reproduced, and the experiment is inconclusive: the original run {}",
        why_inconclusive(original));
  }
  const auto& vitals = original.vitals;
  const bool was_cut_short = vitals.ending.outcome == Outcome::stopped;
  return fmt::format(
      "The problem was not reproduced: the original run shows {} in {}, so nothing is claimed{}",
      what_little_shows(vitals),
      vitals.epochs > 1 ? counted(vitals.epochs, "epoch") : format_duration(vitals.duration),
      was_cut_short ? "; a slow leak needs longer runs" : "");
}

std::string none_to_blame(const Result& result, const Symptom& symptom) {
  std::string text = "The minimal run has the problem too, so none of the inputs is to blame";
  const auto& minimal = result.trials.back().vitals.slope_on(symptom.device);
  const auto& original = symptom.original.slope_on(symptom.device);
  if (symptom.kind == Symptom::Kind::growth && minimal && original &&
      minimal->rise < original->rise_over(*minimal) * 2 / 3) {
    text += fmt::format(", although they take it from {} to {}", describe_pace(minimal),
                        describe_pace(original));
  }
  return text;
}

std::string the_blame(const Experiment& experiment, const Result& result) {
  const isolate::Blame& blame = result.blame;
  if (blame.sets.empty()) {
    return "The original run has the problem, but inconclusive runs leave open which input, if "
           "any, brings it back";
  }
  std::vector<std::string> ways;
  for (const Variant set : blame.sets) {
    const bool was_enough = std::ranges::any_of(result.trials, [&](const Trial& trial) {
      return trial.variant == set && trial.call == Call::shown;
    });
    const char* company = set.size() == 1 ? " alone" : " together";
    ways.push_back(fmt::format("with {}{}", listed(experiment, set), was_enough ? company : ""));
  }
  const bool is_one = blame.culprits().size() == 1;
  auto text =
      fmt::format("{} {} to blame: the problem comes back {}", listed(experiment, blame.culprits()),
                  is_one ? "is" : "are", fmt::join(ways, ", and "));
  if (blame.is_cured) text += is_one ? ", and is gone without it" : ", and is gone without them";
  if (!blame.is_smallest) text += "; there were too many smaller sets to try them all";
  if (!blame.undecided.empty()) {
    text += fmt::format("; inconclusive runs leave {} neither blamed nor cleared",
                        listed(experiment, blame.undecided));
  }
  return text;
}

}  // namespace

std::string describe_length(const Bounds& bounds) {
  return bounds.epochs ? counted(*bounds.epochs, "epoch")
                       : format_duration(bounds.duration.value_or(0));
}

std::string describe_variant(const Experiment& experiment, Variant variant) {
  if (variant == experiment.original()) return "the original";
  if (variant.empty()) return "all inputs minimal";
  return listed(experiment, variant) + " restored";
}

std::string describe_progress(const Experiment& experiment, const Trial& trial) {
  auto text = fmt::format("run {}", trial.number);
  if (trial.is_reused) {
    text += fmt::format(" ({}, done before)", describe_variant(experiment, trial.variant));
  }
  if (trial.call == Call::shown) return text + " has the problem";
  if (trial.call == Call::absent) return text + " does not have the problem";
  if (trial.call == Call::close) return text + " is too close to call, so it is repeated";
  return fmt::format("{} is inconclusive: it {}", text, why_inconclusive(trial));
}

std::string describe_symptom(const Symptom& symptom) {
  if (symptom.kind != Symptom::Kind::exhaustion) return describe_finding(symptom.findings.front());
  return fmt::format("Memory ran out: the original run was {} after {}.",
                     describe_ending(symptom.original.ending),
                     format_duration(symptom.original.duration));
}

std::string_view name_of(Call call) {
  if (call == Call::shown) return "problem";
  if (call == Call::absent) return "healthy";
  return call == Call::close ? "too-close" : "inconclusive";
}

std::string why_inconclusive(const Trial& trial) {
  const auto& vitals = trial.vitals;
  switch (trial.call) {
    case Call::still_close:
      return "is still too close to call, and needs to be longer";
    case Call::failed:
      if (vitals.ending.outcome == Outcome::lost) return "did not start, or was not recorded";
      return fmt::format("failed ({})", describe_ending(vitals.ending));
    case Call::ran_out:
      return "ran out of memory, but not as the original's problem would make it";
    case Call::too_short:
      return fmt::format("is too short to judge ({}, {})", counted(vitals.epochs, "epoch"),
                         format_duration(vitals.duration));
    case Call::ended_early:
      return fmt::format("ended by itself after only {}", counted(vitals.epochs, "epoch"));
    case Call::shown:
    case Call::absent:
    case Call::close:
      break;
  }
  return {};
}

std::string conclusion_of(const Experiment& experiment, const Result& result) {
  if (!result.symptom) return not_reproduced(result.trials.back()) + '.';
  const Symptom& symptom = *result.symptom;
  auto text =
      result.blame.is_in_minimal ? none_to_blame(result, symptom) : the_blame(experiment, result);
  if (symptom.kind == Symptom::Kind::exhaustion && symptom.findings.empty()) {
    text += "; memory ran out before any growth showed, so it may be a constant cost";
  }
  return text + '.';
}

}  // namespace lowtide::cli
