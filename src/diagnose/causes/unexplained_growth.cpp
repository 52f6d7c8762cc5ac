#include <fmt/format.h>

#include <array>

#include "diagnose/causes/causes.h"

namespace lowtide {
namespace {

struct Experiment {
  std::optional<Growth> Growths::* growth;
  const char* advice;
};

constexpr std::array experiments{
    Experiment{&Growths::trainer,
               "Rerun without callbacks, loggers and caches, and restore them one at a time."},
    Experiment{&Growths::workers,
               "Rerun with `num_workers=0`. If the growth moves to the trainer, the dataset keeps "
               "something; if it stops, the workers were copying their parent's pages."},
    Experiment{&Growths::shared,
               "Look for files in /dev/shm that the job leaves, and rerun with `num_workers=0`."},
    Experiment{&Growths::other,
               "Find the process under `processes` in `lowtide report --format json`, and rerun "
               "without it."},
    Experiment{&Growths::gpu,
               "Live tensors do not grow, so it is torch's reserve or a library's own. Rerun with "
               "inputs of one size."},
};

}  // namespace

void find_unexplained_growth(Case& found) {
  for (const Experiment& experiment : experiments) {
    auto& growth = found.growths.*experiment.growth;
    if (!growth || !growth->is_mostly_unclaimed()) continue;
    Finding& finding = found.claim(*growth, growth->unclaimed, "unexplained-growth", false);
    if (!growth->may_be_drift) finding.confidence = Confidence::confirmed;
    finding.remedy = experiment.advice;
    if (experiment.growth != &Growths::trainer) continue;
    if (const auto in_use = growth->rise_of(&Row::heap_used)) {
      finding.evidence.push_back(fmt::format("The bytes that malloc has in use there change by {}.",
                                             growth->pace_of(growth->rate_of(*in_use))));
    }
    if (found.account.censuses.of_trainers().empty()) {
      finding.remedy =
          "To learn the holder, use `lowtide run` with its probe, on a job that calls "
          "`backward` or marks `lowtide.phase(\"epoch\")`. Or: " +
          finding.remedy;
    }
  }
}

}  // namespace lowtide
