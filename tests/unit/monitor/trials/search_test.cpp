#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <set>

#include "monitor/trials/search.h"
#include "synthetic_run.h"

namespace lowtide::trials {
namespace {

/// Has the problem in every variant that includes one of `causes`.
struct FakeJob {
  [[nodiscard]] bool has_problem(Variant variant) const {
    return std::ranges::any_of(causes, [&](Variant cause) { return variant.includes(cause); });
  }

  Blame search() {
    return find_culprits(original, [&](Variant variant) {
      CHECK(variant != original);
      CHECK(asked.insert(variant).second);
      if (inconclusive.contains(variant)) return TrialOutcome::job_failed;
      return has_problem(variant) ? TrialOutcome::reproduced : TrialOutcome::healthy;
    });
  }

  Variant original;
  std::vector<Variant> causes;
  std::set<Variant> inconclusive;
  std::set<Variant> asked;
};

FakeJob random_job(std::mt19937& random) {
  FakeJob job{.original = Variant::all_of(1 + (random() % 7))};
  for (auto count = 1 + (random() % 3); count > 0; --count) {
    job.causes.push_back({static_cast<std::uint32_t>(1 + (random() % job.original.bits))});
  }
  return job;
}

}  // namespace

TEST_CASE("the search finds a smallest set, and misses no cause") {
  std::mt19937 random(7);  // NOLINT(*-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    FakeJob job = random_job(random);
    const Blame blame = job.search();
    REQUIRE(!blame.sets.empty());
    CHECK(blame.is_smallest);
    CHECK(blame.sets.front().size() == std::ranges::min(job.causes, {}, &Variant::size).size());
    for (const Variant set : blame.sets) {
      CHECK(job.has_problem(set));
      for (const auto input : set.inputs()) CHECK(!job.has_problem(set - Variant::only(input)));
    }
    CHECK(!job.has_problem(job.original - blame.culprits()));
    CHECK(blame.is_cured);
    CHECK(blame.undecided.empty());
  }
}

TEST_CASE("inconclusive runs never get an innocent input blamed, nor a guilty one cleared") {
  std::mt19937 random(8);  // NOLINT(*-random-generator-seed)
  for (int round = 0; round < 2000; ++round) {
    FakeJob job = random_job(random);
    for (std::uint32_t bits = 0; bits < job.original.bits; ++bits) {
      if (random() % 4 == 0) job.inconclusive.insert({bits});
    }
    const Blame blame = job.search();
    Variant guilty;
    for (const Variant cause : job.causes) guilty = guilty + cause;
    CHECK(guilty.includes(blame.culprits()));
    CHECK(job.has_problem(blame.culprits() + blame.undecided));
    if (blame.is_cured) CHECK(!job.has_problem(job.original - blame.culprits()));
  }
}

TEST_CASE("the search takes few runs") {
  const auto runs_for = [](std::size_t inputs, std::uint32_t cause) {
    FakeJob job{.original = Variant::all_of(inputs), .causes = {{cause}}};
    CHECK(job.search().culprits() == Variant{cause});
    return job.asked.size();
  };
  CHECK(runs_for(4, 0) == 1);
  CHECK(runs_for(4, 0b0100) == 6);
  for (const std::uint32_t pair : {0b0011U, 0b0101U, 0b0110U, 0b1001U, 0b1010U, 0b1100U}) {
    CHECK(runs_for(4, pair) <= 10);
  }
  CHECK(runs_for(max_inputs, 0b0101'0101'0101'0101) <= 3 * max_inputs);
}

TEST_CASE("through noise, the culprit is found and no other input is blamed") {
  std::mt19937 random(9);  // NOLINT(*-random-generator-seed)
  std::normal_distribution<double> noise(0, 15);
  int found = 0;
  int repeats = 0;
  for (int round = 0; round < 200; ++round) {
    const auto run = [&](Variant variant) {
      const double cost = variant.has(0) ? 800 : 0;
      const double rate = 5.5 + (variant.has(2) ? 60 : 0);  // healthy runs drift
      return Trial{.variant = variant,
                   .metrics = run_of([&](int at) { return cost + (rate * at) + noise(random); })};
    };
    const auto count = [&](const Trial& trial) {
      repeats += trial.outcome == TrialOutcome::borderline ? 1 : 0;
    };
    const Variant culprits = run_search(Variant::all_of(4), run, count).blame.culprits();
    CHECK(Variant::only(2).includes(culprits));
    found += culprits.size();
  }

  CHECK(found >= 190);
  CHECK(repeats > 0);
}

}  // namespace lowtide::trials
