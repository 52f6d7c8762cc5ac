#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/error.h"
#include "monitor/trials/safe_limit.h"
#include "monitor/trials/search.h"
#include "support/native/fake_root.h"

namespace lowtide::trials {
namespace {

using Level = std::function<double(int)>;  // MiB at each epoch

/// Has the problem wherever one of `causes` is whole.
struct World {
  [[nodiscard]] bool shows(Variant variant) const {
    return std::ranges::any_of(causes, [&](Variant cause) { return variant.includes(cause); });
  }

  Blame searched() {
    return search(original, [&](Variant variant) {
      CHECK(variant != original);
      CHECK(asked.insert(variant).second);
      if (broken.contains(variant)) return Answer::unknown;
      return shows(variant) ? Answer::shown : Answer::absent;
    });
  }

  Variant original;
  std::vector<Variant> causes;
  std::set<Variant> broken;
  std::set<Variant> asked;
};

World random_world(std::mt19937& random) {
  World world{.original = Variant::all_of(1 + (random() % 7))};
  for (auto count = 1 + (random() % 3); count > 0; --count) {
    world.causes.push_back({static_cast<std::uint32_t>(1 + (random() % world.original.bits))});
  }
  return world;
}

RunMetrics run_of(const Level& level, int epochs = 8, Outcome outcome = Outcome::stopped) {
  RunSummary summary(64);
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Usage usage{.trainer = std::llround((1000 + level(epoch)) * MiB)};
    summary.add(Sample{.time = epoch * 0.1,
                       .place = {"epoch", epoch},
                       .ended = "epoch",
                       .steps = epoch,
                       .counts = {{{"epoch", epoch}}},
                       .usage = usage,
                       .peak = usage.total(),
                       .rss = usage.total()});
  }
  summary.add(Ending{.outcome = outcome, .exit_code = 0});
  return RunMetrics::of(summary);
}

Level leak_of(double pace) {
  return [pace](int epoch) { return pace * epoch; };
}

Judge judge_of(const RunMetrics& original) {
  const auto problem = Problem::of({&original, 1});
  REQUIRE(problem);
  return Judge(problem.value_or(Problem{}));
}

Call call_on(const Judge& judge, const RunMetrics& run, std::size_t times = 1) {
  return judge.call(std::vector(times, run));
}

}  // namespace

TEST_CASE("the search finds a smallest set, and leaves no cause standing") {
  std::mt19937 random(7);  // NOLINT(*-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    World world = random_world(random);
    const Blame blame = world.searched();
    REQUIRE(!blame.sets.empty());
    CHECK(blame.is_smallest);
    CHECK(blame.sets.front().size() == std::ranges::min(world.causes, {}, &Variant::size).size());
    for (const Variant set : blame.sets) {
      CHECK(world.shows(set));
      for (const auto input : set.inputs()) CHECK(!world.shows(set - Variant::only(input)));
    }
    CHECK(!world.shows(world.original - blame.culprits()));
    CHECK(blame.is_cured);
    CHECK(blame.undecided.empty());
  }
}

TEST_CASE("inconclusive runs never get an innocent input blamed, nor a guilty one cleared") {
  std::mt19937 random(8);  // NOLINT(*-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    World world = random_world(random);
    for (std::uint32_t bits = 0; bits < world.original.bits; ++bits) {
      if (random() % 4 == 0) world.broken.insert({bits});
    }
    const Blame blame = world.searched();
    Variant guilty;
    for (const Variant cause : world.causes) guilty = guilty + cause;
    CHECK(guilty.includes(blame.culprits()));
    CHECK(world.shows(blame.culprits() + blame.undecided));
    if (blame.is_cured) CHECK(!world.shows(world.original - blame.culprits()));
  }
}

TEST_CASE("the search takes few runs") {
  const auto runs_for = [](std::size_t inputs, std::uint32_t cause) {
    World world{.original = Variant::all_of(inputs), .causes = {{cause}}};
    CHECK(world.searched().culprits() == Variant{cause});
    return world.asked.size();
  };
  CHECK(runs_for(4, 0) == 1);
  CHECK(runs_for(4, 0b0100) == 6);
  for (const std::uint32_t pair : {0b0011U, 0b0101U, 0b0110U, 0b1001U, 0b1010U, 0b1100U}) {
    CHECK(runs_for(4, pair) <= 10);
  }
  CHECK(runs_for(max_inputs, 0b0101'0101'0101'0101) <= 3 * max_inputs);
}

TEST_CASE("a constant cost, a step and a warm-up are not the original's growth") {
  const Judge judge = judge_of(run_of(leak_of(60)));
  CHECK(call_on(judge, run_of(leak_of(30))) == TrialOutcome::reproduced);
  CHECK(call_on(judge, run_of([](int) { return 4000; })) == TrialOutcome::healthy);
  CHECK(call_on(judge, run_of([](int epoch) { return epoch > 5 ? 460 : 0; })) ==
        TrialOutcome::healthy);

  const auto warm_up = run_of([](int epoch) { return 60 * std::min(epoch, 6); });
  CHECK(call_on(judge, warm_up) == TrialOutcome::borderline);
  CHECK(call_on(judge, warm_up, most_runs_of_a_variant) == TrialOutcome::healthy);
}

TEST_CASE("a run that is too noisy, too short or dead is not healthy") {
  const Judge judge = judge_of(run_of(leak_of(60)));
  const auto noisy = run_of([](int epoch) { return 300 * (epoch % 2); });
  CHECK(call_on(judge, noisy) == TrialOutcome::borderline);
  CHECK(call_on(judge, noisy, most_runs_of_a_variant) == TrialOutcome::still_borderline);
  CHECK(call_on(judge, run_of(leak_of(0), 2)) == TrialOutcome::too_short);
  CHECK(call_on(judge, run_of(leak_of(0), 8, Outcome::killed)) == TrialOutcome::job_failed);
  CHECK(call_on(judge_of(run_of(leak_of(60), 20)), run_of(leak_of(0), 6, Outcome::exited)) ==
        TrialOutcome::ended_early);
}

TEST_CASE("running out of memory is the same problem only if it comes the same way") {
  const Judge leak = judge_of(run_of(leak_of(200), 5, Outcome::over_limit));
  CHECK(call_on(leak, run_of(leak_of(200), 3, Outcome::oom_killed)) == TrialOutcome::reproduced);
  CHECK(call_on(leak, run_of(leak_of(0), 1, Outcome::over_limit)) == TrialOutcome::different_oom);
  CHECK(call_on(leak, run_of(leak_of(0), 6, Outcome::over_limit)) == TrialOutcome::different_oom);
  CHECK(call_on(leak, run_of(leak_of(0), 3, Outcome::gpu_oom)) == TrialOutcome::different_oom);

  const Judge sudden = judge_of(run_of(leak_of(900), 2, Outcome::over_limit));
  CHECK(call_on(sudden, run_of(leak_of(900), 2, Outcome::over_limit)) == TrialOutcome::reproduced);
  CHECK(call_on(sudden, run_of(leak_of(900))) == TrialOutcome::reproduced);
  CHECK(call_on(sudden, run_of(leak_of(0))) == TrialOutcome::healthy);
}

TEST_CASE("slight growth in the original counts once it has come twice") {
  const std::vector runs(2, run_of(leak_of(8)));
  CHECK(call_original({runs.data(), 1}) == TrialOutcome::borderline);
  CHECK(call_original(runs) == TrialOutcome::reproduced);
}

TEST_CASE("through noise, the culprit is found and no other input is blamed") {
  std::mt19937 random(9);  // NOLINT(*-random-generator-seed)
  std::normal_distribution<double> noise(0, 15);
  int found = 0;
  int repeats = 0;
  for (int round = 0; round < 200; ++round) {
    const auto run = [&](Variant variant) {
      const double cost = variant.has(0) ? 800 : 0;
      const double pace = 5.5 + (variant.has(2) ? 60 : 0);  // healthy runs drift
      return Trial{.variant = variant,
                   .metrics = run_of([&](int at) { return cost + (pace * at) + noise(random); })};
    };
    const auto count = [&](const Trial& trial) {
      repeats += trial.outcome == TrialOutcome::borderline ? 1 : 0;
    };
    const Variant culprits = investigate(Variant::all_of(4), {run, count}).blame.culprits();
    CHECK(Variant::only(2).includes(culprits));
    found += culprits.size();
  }

  CHECK(found >= 190);
  CHECK(repeats > 0);
}

TEST_CASE("the default limit leaves room on the machine, and in the cgroup") {
  const FakeRoot root;
  CHECK_THROWS_AS(safe_limit(root.path(), 7), Error);
  root.write("proc/meminfo", "MemTotal: 33554432 kB\nMemAvailable: 16777216 kB\n");
  CHECK(safe_limit(root.path(), 7) == 14 * GiB);

  root.write("proc/7/cgroup", "0::/job\n");
  root.write("proc/self/mountinfo", "1 0 0:9 / /sys/cgroup rw - cgroup2 none rw\n");
  root.write("sys/cgroup/job/memory.max", std::to_string(4 * GiB));
  root.write("sys/cgroup/job/memory.current", std::to_string(GiB));
  root.write("sys/cgroup/job/memory.stat", "anon 1\nfile 0\nshmem 0\n");
  CHECK(safe_limit(root.path(), 7) == 2560 * MiB);
}

}  // namespace lowtide::trials
