#include "monitor/trials/search.h"

#include <algorithm>
#include <map>
#include <optional>

namespace lowtide::trials {
namespace {

constexpr std::size_t spare_questions_per_input = 4;  // to prove that no smaller set exists

class Search {
 public:
  Search(Variant original, const Oracle& oracle)
      : original_(original), oracle_(oracle), answers_{{original, Answer::shown}} {}

  Blame run() {
    if (ask({}) == Answer::shown) return {.is_in_minimal = true};
    for (const auto input : original_.inputs()) ask(Variant::only(input));
    Variant rest = original_;
    for (const auto input : original_.inputs()) {
      if (ask(Variant::only(input)) == Answer::shown) rest = rest - accuse(Variant::only(input));
    }
    // What is left may have a leak of its own.
    while (ask(rest) == Answer::shown) rest = rest - accuse(smallest_in(rest));

    for (const auto input : rest.inputs()) {
      const Variant alone = Variant::only(input);
      if (!is_cleared(alone)) blame_.undecided = blame_.undecided + alone;
    }
    blame_.is_cured = is_cleared(original_ - blame_.culprits());
    return blame_;
  }

 private:
  Answer ask(Variant variant) {
    if (const auto known = answers_.find(variant); known != answers_.end()) return known->second;
    if (is_cleared(variant)) return Answer::absent;
    return answers_[variant] = oracle_(variant);
  }

  /// It lies within a variant that is free of the problem.
  [[nodiscard]] bool is_cleared(Variant variant) const {
    return std::ranges::any_of(answers_, [&](const auto& known) {
      return known.second == Answer::absent && known.first.includes(variant);
    });
  }

  [[nodiscard]] bool is_bound_to_show(Variant variant) const {
    return std::ranges::any_of(answers_, [&](const auto& known) {
      return known.second == Answer::shown && variant.includes(known.first);
    });
  }

  /// Blames the inputs that `set` is proven to need, and returns `set`.
  Variant accuse(Variant set) {
    Variant needed;
    for (const auto input : set.inputs()) {
      if (is_cleared(set - Variant::only(input))) needed = needed + Variant::only(input);
    }
    if (!needed.empty()) blame_.sets.push_back(needed);
    blame_.undecided = blame_.undecided + (set - needed);
    return set;
  }

  /// Leaves out one input after another, wherever the problem stays.
  Variant shrink(Variant set) {
    for (const auto input : set.inputs()) {
      if (ask(set - Variant::only(input)) == Answer::shown) set = set - Variant::only(input);
    }
    return set;
  }

  /// Shrinking may end at a set of three although some other pair would do.
  Variant smallest_in(Variant pool) {
    Variant best = shrink(pool);
    const auto budget = answers_.size() + (spare_questions_per_input * pool.inputs().size());
    while (const auto candidate = untried_in(pool, best.size())) {
      if (answers_.size() >= budget) {
        blame_.is_smallest = false;
        break;
      }
      const Variant wide = widen(*candidate, pool);
      const Variant asked = answers_.contains(wide) ? *candidate : wide;
      if (ask(asked) == Answer::shown) best = std::min(best, shrink(asked), is_smaller);
    }
    return best;
  }

  /// The smallest set with fewer than `size` inputs that could still have the problem.
  [[nodiscard]] std::optional<Variant> untried_in(Variant pool, int size) const {
    std::optional<Variant> smallest;
    for (Variant set = pool; !set.empty(); set.bits = (set.bits - 1) & pool.bits) {
      if (set.size() >= size || answers_.contains(set) || is_cleared(set)) continue;
      smallest = set;
      size = set.size();
    }
    return smallest;
  }

  /// The more a healthy run has restored, the more sets it clears.
  [[nodiscard]] Variant widen(Variant set, Variant pool) const {
    for (const auto input : pool.inputs()) {
      if (!is_bound_to_show(set + Variant::only(input))) set = set + Variant::only(input);
    }
    return set;
  }

  static bool is_smaller(Variant a, Variant b) { return a.size() < b.size(); }

  Variant original_;
  const Oracle& oracle_;
  std::map<Variant, Answer> answers_;
  Blame blame_;
};

}  // namespace

Variant Blame::culprits() const {
  Variant all;
  for (const Variant set : sets) all = all + set;
  return all;
}

Blame search(Variant original, const Oracle& oracle) {
  return Search(original, oracle).run();
}

}  // namespace lowtide::trials
