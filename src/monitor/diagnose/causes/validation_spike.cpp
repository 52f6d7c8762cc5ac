#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr const char* gradients_off =
    "Validate under `torch.no_grad()`, or in `with lowtide.validation(model):`.";

bool is_backup(const Holder& holder) {
  return holder.like_weights > figures::anywhere(holder) / 2;
}

/// Whether it adds up from batch to batch, rather than being one batch's output.
bool is_gathered(const Holder& holder, const CensusHistory& history, const Census& census) {
  if (holder.kind == "list" && holder.items >= 4 && history.before(census)) return true;
  return std::ranges::any_of(history.passing, [&](const Census& earlier) {
    const Bytes then = figure_in(&earlier, holder, figures::anywhere);
    return earlier.holdings.moment == "validation" && earlier.time < census.time &&
           earlier.holdings.steps == census.holdings.steps && then > 0 &&
           then < figures::anywhere(holder) / 6 * 5;
  });
}

bool is_cache(const Holder& holder, const CensusHistory& history, const Census& census) {
  const auto next = std::ranges::upper_bound(history.steady, census.time, {}, &Census::time);
  const bool stays = next != history.steady.end() &&
                     figure_in(&*next, holder, figures::anywhere) >= figures::anywhere(holder);
  return holder.of_dataset || holder.kind == "lru_cache" ||
         (stays && holder.kind == "dict" && holder.items > 16);
}

/// With no training before it, a validation is compared with its own beginning.
const Census& baseline_of(const CensusHistory& history, const Census& census) {
  if (const Census* step = history.before(census)) return *step;
  return *std::ranges::find(history.passing, census.holdings.moment,
                            [](const Census& other) { return other.holdings.moment; });
}

Bytes kept_by_validation(const Holder& holder, const CensusHistory& history, const Census& census) {
  const bool gathers = is_gathered(holder, history, census) && !is_cache(holder, history, census);
  if (!is_backup(holder) && !gathers) return 0;
  const Census& baseline = baseline_of(history, census);
  const Bytes before = figure_in(&baseline, holder, figures::anywhere);
  const Bytes added = figures::anywhere(holder) - before;
  // What graphs hold is out of sight, so they answer for the whole rise.
  const bool keeps_graphs = holder.graphs >= figure_in(&baseline, holder, figures::graphs) + 4;
  return keeps_graphs ? std::max(added, census.rise) : added;
}

bool makes_graphs(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
    return std::ranges::any_of(entry.second.passing, [](const Census& census) {
      const Holdings& holdings = census.holdings;
      return holdings.moment == "validation" && holdings.steps > 0 && holdings.makes_graphs;
    });
  });
}

void name_the_holder(DiagnosisContext& context, const Spike& spike) {
  const Holder& holder = *spike.holder;
  Finding& finding = add_spike(context, "validation-spike", spike);
  finding.summary =
      fmt::format("Validation takes {} more than training holds.", format_size(spike.bytes));
  if (holder.graphs >= 4) {
    blame(finding, holder, *spike.census,
          fmt::format("gathers {} with their graphs, since gradients are left on",
                      counted(holder.graphs, "tensor")));
    finding.remedy = gradients_off;
  } else if (is_backup(holder)) {
    blame(finding, holder, *spike.census, "is a backup of the weights");
    finding.remedy =
        "`with lowtide.validation(model, ema=ema):` swaps the averages in and out with no backup.";
  } else {
    blame(finding, holder, *spike.census, "gathers the outputs of every batch");
    finding.remedy =
        "Reduce each batch to what the metric needs, such as counts or predicted classes, before "
        "you keep it.";
  }
  weigh_against_training(context, finding, "validation");
}

}  // namespace

void find_validation_spike(DiagnosisContext& context) {
  if (const auto spike = find_spike(context, "validation", kept_by_validation)) {
    name_the_holder(context, *spike);
    return;
  }
  const bool has_gradients = makes_graphs(context.summary);
  const auto excursion = has_gradients ? context.summary.peaks.excursion("validation")
                                       : find_transient(context, "validation");
  if (!excursion || !excursion->training_peak || context.has("duplicate-weights")) return;
  const Bytes excess = std::min(excursion->height, excursion->peak - *excursion->training_peak);
  // Validation is entitled to its activations, so with no mistake in sight it takes more.
  const bool stands_out =
      has_gradients || excess >= std::max(128 * MiB, *excursion->training_peak / 4);
  if (!context.is_large(excess) || !stands_out) return;

  Finding& finding = context.add("validation-spike", excess, excursion->time, excursion->time);
  finding.summary = fmt::format("Validation peaks {} above training{}.", format_size(excess),
                                has_gradients ? ", and gradients are left on" : "");
  finding.evidence.push_back(fmt::format("It reaches {}, where training had reached {}.",
                                         format_size(excursion->peak),
                                         format_size(*excursion->training_peak)));
  if (has_gradients) {
    finding.evidence.emplace_back("Autograd records graphs there, and no backward follows.");
    finding.remedy = gradients_off;
  } else {
    finding.confidence = Confidence::likely;
    finding.remedy =
        "Validate in smaller batches, or make room with `lowtide.validation(model, "
        "park=[optimizer])`.";
  }
}

}  // namespace lowtide
