#include <doctest/doctest.h>

#include <algorithm>

#include "monitor/trials/classifier.h"
#include "synthetic_run.h"

namespace lowtide::trials {
namespace {

Level leak_of(double rate) {
  return [rate](int epoch) { return rate * epoch; };
}

Problem problem_of(const RunMetrics& original) {
  const auto problem = Problem::of({&original, 1});
  REQUIRE(problem);
  return problem.value_or(Problem{});
}

TrialOutcome outcome_of(const Problem& problem, const RunMetrics& run, std::size_t times = 1) {
  return classify(problem, std::vector(times, run));
}

}  // namespace

TEST_CASE("a constant cost, a step and a warm-up are not the original's growth") {
  const Problem problem = problem_of(run_of(leak_of(60)));
  CHECK(outcome_of(problem, run_of(leak_of(30))) == TrialOutcome::reproduced);
  CHECK(outcome_of(problem, run_of([](int) { return 4000; })) == TrialOutcome::healthy);
  CHECK(outcome_of(problem, run_of([](int epoch) { return epoch > 5 ? 460 : 0; })) ==
        TrialOutcome::healthy);

  const auto warm_up = run_of([](int epoch) { return 60 * std::min(epoch, 6); });
  CHECK(outcome_of(problem, warm_up) == TrialOutcome::borderline);
  CHECK(outcome_of(problem, warm_up, 3) == TrialOutcome::healthy);
}

TEST_CASE("a run that is too noisy, too short or killed is not healthy") {
  const Problem problem = problem_of(run_of(leak_of(60)));
  const auto noisy = run_of([](int epoch) { return 300 * (epoch % 2); });
  CHECK(outcome_of(problem, noisy) == TrialOutcome::borderline);
  CHECK(outcome_of(problem, noisy, 3) == TrialOutcome::still_borderline);
  CHECK(outcome_of(problem, run_of(leak_of(0), 2)) == TrialOutcome::too_short);
  CHECK(outcome_of(problem, run_of(leak_of(0), 8, Outcome::killed)) == TrialOutcome::job_failed);
  CHECK(outcome_of(problem_of(run_of(leak_of(60), 20)), run_of(leak_of(0), 6, Outcome::exited)) ==
        TrialOutcome::ended_early);
}

TEST_CASE("running out of memory is the same problem only if it happens in the same way") {
  const Problem leak = problem_of(run_of(leak_of(200), 5, Outcome::over_limit));
  CHECK(outcome_of(leak, run_of(leak_of(200), 3, Outcome::oom_killed)) == TrialOutcome::reproduced);
  CHECK(outcome_of(leak, run_of(leak_of(0), 1, Outcome::over_limit)) ==
        TrialOutcome::different_oom);
  CHECK(outcome_of(leak, run_of(leak_of(0), 6, Outcome::over_limit)) ==
        TrialOutcome::different_oom);
  CHECK(outcome_of(leak, run_of(leak_of(0), 3, Outcome::gpu_oom)) == TrialOutcome::different_oom);

  const Problem sudden = problem_of(run_of(leak_of(900), 2, Outcome::over_limit));
  CHECK(outcome_of(sudden, run_of(leak_of(900), 2, Outcome::over_limit)) ==
        TrialOutcome::reproduced);
  CHECK(outcome_of(sudden, run_of(leak_of(900))) == TrialOutcome::reproduced);
  CHECK(outcome_of(sudden, run_of(leak_of(0))) == TrialOutcome::healthy);
}

TEST_CASE("slight growth in the original counts once it has shown in two runs") {
  const std::vector runs(2, run_of(leak_of(8)));
  CHECK(classify_original({runs.data(), 1}) == TrialOutcome::borderline);
  CHECK(classify_original(runs) == TrialOutcome::reproduced);
}

}  // namespace lowtide::trials
