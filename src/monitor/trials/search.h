#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "monitor/trials/classifier.h"
#include "monitor/trials/experiment.h"

/// The search for the inputs that cause a problem. No I/O.
namespace lowtide::trials {

/// Says whether a variant has the problem. It is asked about each variant at most once.
using Oracle = std::function<TrialOutcome(Variant)>;

/// The inputs that cause the problem.
struct Blame {
  /// The union of `sets`.
  [[nodiscard]] Variant culprits() const;

  bool is_in_minimal = false;  // the minimal variant has the problem, so no input is to blame
  std::vector<Variant> sets;   // each reproduces the problem, and needs all of its inputs
  Variant undecided;           // inconclusive runs leave these neither blamed nor cleared
  bool is_smallest = true;     // false if there were too many smaller sets to try
  bool is_cured = false;       // the original was shown to be healthy without the culprits
};

/// Finds the inputs that reproduce a problem of `original`. Asks about the minimal variant first,
/// and assumes that restoring an input never removes the problem.
Blame find_culprits(Variant original, const Oracle& oracle);

/// One run of an experiment.
struct Trial {
  Variant variant;
  int number = 0;
  std::filesystem::path folder;
  bool is_reused = false;  // finished before an interruption
  RunMetrics metrics;
  TrialOutcome outcome = TrialOutcome::job_failed;  // of this run and the variant's earlier runs
};

struct SearchResult {
  [[nodiscard]] bool is_conclusive() const {
    return problem ? blame.undecided.empty() : trials.back().outcome == TrialOutcome::healthy;
  }
  [[nodiscard]] std::span<const Finding> background() const {
    return problem ? problem->background : std::span<const Finding>();
  }

  std::vector<Trial> trials;       // the original's come first
  std::optional<Problem> problem;  // nothing if the original run did not reproduce one
  Blame blame;
};

/// Runs the original, then finds the culprits. `run` gives a new trial on each call, without its
/// `outcome`, and `on_outcome` receives each trial once it is classified.
SearchResult run_search(Variant original, const std::function<Trial(Variant)>& run,
                        const std::function<void(const Trial&)>& on_outcome);

}  // namespace lowtide::trials
