#include "monitor/trials/search.h"

#include <algorithm>
#include <map>
#include <optional>

namespace lowtide::trials {
namespace {

constexpr std::size_t extra_trials_per_input = 4;  // to prove that no smaller set exists

class CulpritSearch {
 public:
  CulpritSearch(Variant original, const Oracle& oracle)
      : original_(original), oracle_(oracle), outcomes_{{original, TrialOutcome::reproduced}} {}

  Blame run() {
    if (reproduces({})) return {.is_in_minimal = true};
    for (const auto input : original_.inputs()) reproduces(Variant::only(input));
    Variant rest = original_;
    for (const auto input : original_.inputs()) {
      if (reproduces(Variant::only(input))) rest = rest - blame_needed(Variant::only(input));
    }
    // The remaining inputs may have a second leak.
    while (reproduces(rest)) rest = rest - blame_needed(smallest_in(rest));

    for (const auto input : rest.inputs()) {
      const Variant alone = Variant::only(input);
      if (!is_cleared(alone)) blame_.undecided = blame_.undecided + alone;
    }
    blame_.is_cured = is_cleared(original_ - blame_.culprits());
    return blame_;
  }

 private:
  /// Asks the oracle, unless the answer is already known or implied.
  bool reproduces(Variant variant) {
    if (!outcomes_.contains(variant)) {
      if (is_cleared(variant)) return false;
      outcomes_[variant] = oracle_(variant);
    }
    return outcomes_[variant] == TrialOutcome::reproduced;
  }

  /// Whether `variant` is a subset of a healthy variant.
  [[nodiscard]] bool is_cleared(Variant variant) const {
    return std::ranges::any_of(outcomes_, [&](const auto& known) {
      return known.second == TrialOutcome::healthy && known.first.includes(variant);
    });
  }

  [[nodiscard]] bool must_reproduce(Variant variant) const {
    return std::ranges::any_of(outcomes_, [&](const auto& known) {
      return known.second == TrialOutcome::reproduced && variant.includes(known.first);
    });
  }

  /// Blames the inputs that `set` is proven to need, and returns `set`.
  Variant blame_needed(Variant set) {
    Variant needed;
    for (const auto input : set.inputs()) {
      if (is_cleared(set - Variant::only(input))) needed = needed + Variant::only(input);
    }
    if (!needed.empty()) blame_.sets.push_back(needed);
    blame_.undecided = blame_.undecided + (set - needed);
    return set;
  }

  /// Removes each input in turn, if the problem remains without it.
  Variant shrink(Variant set) {
    for (const auto input : set.inputs()) {
      if (reproduces(set - Variant::only(input))) set = set - Variant::only(input);
    }
    return set;
  }

  /// Shrinking may end at a set of three although some other pair would do.
  Variant smallest_in(Variant pool) {
    Variant best = shrink(pool);
    const auto budget = outcomes_.size() + (extra_trials_per_input * pool.inputs().size());
    while (const auto candidate = untried_in(pool, best.size())) {
      if (outcomes_.size() >= budget) {
        blame_.is_smallest = false;
        break;
      }
      const Variant wide = widen(*candidate, pool);
      const Variant asked = outcomes_.contains(wide) ? *candidate : wide;
      if (reproduces(asked)) best = std::min(best, shrink(asked), is_smaller);
    }
    return best;
  }

  /// The smallest set with fewer than `size` inputs that could still have the problem.
  [[nodiscard]] std::optional<Variant> untried_in(Variant pool, int size) const {
    std::optional<Variant> smallest;
    for (Variant set = pool; !set.empty(); set.bits = (set.bits - 1) & pool.bits) {
      if (set.size() >= size || outcomes_.contains(set) || is_cleared(set)) continue;
      smallest = set;
      size = set.size();
    }
    return smallest;
  }

  /// Adds as many inputs as could still be healthy, since a healthy run clears all its subsets.
  [[nodiscard]] Variant widen(Variant set, Variant pool) const {
    for (const auto input : pool.inputs()) {
      if (!must_reproduce(set + Variant::only(input))) set = set + Variant::only(input);
    }
    return set;
  }

  static bool is_smaller(Variant a, Variant b) { return a.size() < b.size(); }

  Variant original_;
  const Oracle& oracle_;
  std::map<Variant, TrialOutcome> outcomes_;
  Blame blame_;
};

}  // namespace

Variant Blame::culprits() const {
  Variant all;
  for (const Variant set : sets) all = all + set;
  return all;
}

Blame find_culprits(Variant original, const Oracle& oracle) {
  return CulpritSearch(original, oracle).run();
}

SearchResult run_search(Variant original, const std::function<Trial(Variant)>& run,
                        const std::function<void(const Trial&)>& on_outcome) {
  SearchResult result;
  const auto run_until_decided = [&](Variant variant, const auto& classify_runs) {
    std::vector<RunMetrics> runs;
    do {
      Trial& trial = result.trials.emplace_back(run(variant));
      runs.push_back(trial.metrics);
      trial.outcome = classify_runs(runs);
      on_outcome(trial);
    } while (result.trials.back().outcome == TrialOutcome::borderline);
    return runs;
  };

  result.problem = Problem::of(run_until_decided(original, classify_original));
  if (!result.problem) return result;

  Problem& problem = *result.problem;
  result.blame = find_culprits(original, [&](Variant variant) {
    run_until_decided(variant, [&](std::span<const RunMetrics> runs) {
      if (variant.empty()) problem.set_background(runs.back());
      return classify(problem, runs);
    });
    return result.trials.back().outcome;
  });
  return result;
}

}  // namespace lowtide::trials
