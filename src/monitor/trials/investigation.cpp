#include "monitor/trials/search.h"

namespace lowtide::trials {
namespace {

using Runs = std::span<const RunMetrics>;

/// Runs `variant` until it is no longer too close to call, and adds each run to `trials`.
std::vector<RunMetrics> settle(Variant variant, const Bench& bench,
                               const std::function<Call(Runs)>& call, std::vector<Trial>& trials) {
  std::vector<RunMetrics> runs;
  do {
    Trial& trial = trials.emplace_back(bench.run(variant));
    runs.push_back(trial.metrics);
    trial.outcome = call(runs);
    bench.on_call(trial);
  } while (trials.back().outcome == TrialOutcome::borderline);
  return runs;
}

Answer answer_of(TrialOutcome outcome) {
  if (call == TrialOutcome::reproduced) return Answer::shown;
  return call == TrialOutcome::healthy ? Answer::absent : Answer::unknown;
}

}  // namespace

Result investigate(Variant original, const Bench& bench) {
  Result result;
  result.problem = Problem::of(settle(original, bench, call_original, result.trials));
  if (!result.problem) return result;

  Judge judge(*result.problem);
  result.blame = search(original, [&](Variant variant) {
    const auto call = [&](Runs runs) {
      if (variant.empty()) judge.take_as_baseline(runs.back());
      return judge.call(runs);
    };
    settle(variant, bench, call, result.trials);
    return answer_of(result.trials.back().outcome);
  });
  result.background = judge.background();
  return result;
}

}  // namespace lowtide::trials
