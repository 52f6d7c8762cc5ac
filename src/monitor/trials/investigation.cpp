#include "monitor/trials/investigation.h"

namespace lowtide::isolate {
namespace {

using Runs = std::span<const Vitals>;

/// Runs `variant` until it is no longer too close to call, and adds each run to `trials`.
std::vector<Vitals> settle(Variant variant, const Bench& bench,
                           const std::function<Call(Runs)>& call, std::vector<Trial>& trials) {
  std::vector<Vitals> runs;
  do {
    Trial& trial = trials.emplace_back(bench.run(variant));
    runs.push_back(trial.vitals);
    trial.call = call(runs);
    bench.on_call(trial);
  } while (trials.back().call == Call::close);
  return runs;
}

Answer answer_of(Call call) {
  if (call == Call::shown) return Answer::shown;
  return call == Call::absent ? Answer::absent : Answer::unknown;
}

}  // namespace

Result investigate(Variant original, const Bench& bench) {
  Result result;
  result.symptom = Symptom::of(settle(original, bench, call_original, result.trials));
  if (!result.symptom) return result;

  Judge judge(*result.symptom);
  result.blame = search(original, [&](Variant variant) {
    const auto call = [&](Runs runs) {
      if (variant.empty()) judge.take_as_baseline(runs.back());
      return judge.call(runs);
    };
    settle(variant, bench, call, result.trials);
    return answer_of(result.trials.back().call);
  });
  result.background = judge.background();
  return result;
}

}  // namespace lowtide::isolate
