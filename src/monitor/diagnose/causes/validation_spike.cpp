#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"

namespace lowtide {
namespace {

constexpr std::int64_t min_validation_graphs = 4;

bool is_weights_backup(const Holder& holder) {
  return holder.like_weights > total_bytes(holder) / 2;
}

/// Whether the holder grows from batch to batch, rather than being one batch's output.
bool is_accumulated(const Holder& holder, const CensusHistory& history, const Census& census) {
  if (holder.kind == "list" && holder.items >= 4 && history.step_before(census)) return true;
  return std::ranges::any_of(history.in_phases, [&](const Census& earlier) {
    const Bytes then = value_in(&earlier, holder, total_bytes);
    return earlier.holdings.moment == "validation" && earlier.time < census.time &&
           earlier.holdings.steps == census.holdings.steps && then > 0 &&
           then < total_bytes(holder) / 6 * 5;
  });
}

bool is_cache(const Holder& holder, const CensusHistory& history, const Census& census) {
  const auto next = std::ranges::upper_bound(history.at_steps, census.time, {}, &Census::time);
  const bool outlives_validation = next != history.at_steps.end() &&
                                   value_in(&*next, holder, total_bytes) >= total_bytes(holder);
  return holder.of_dataset || holder.kind == "lru_cache" ||
         (outlives_validation && holder.kind == "dict" && holder.items > 16);
}

/// A validation with no training before it is compared with its own first census.
const Census& baseline_of(const CensusHistory& history, const Census& census) {
  if (const Census* step = history.step_before(census)) return *step;
  return *std::ranges::find(history.in_phases, census.holdings.moment,
                            [](const Census& other) { return other.holdings.moment; });
}

Bytes kept_by_validation(const Holder& holder, const CensusHistory& history, const Census& census) {
  const bool accumulates =
      is_accumulated(holder, history, census) && !is_cache(holder, history, census);
  if (!is_weights_backup(holder) && !accumulates) return 0;
  const Census& baseline = baseline_of(history, census);
  const Bytes added = total_bytes(holder) - value_in(&baseline, holder, total_bytes);
  // A census cannot size graphs, so a holder of graphs is charged with the process's whole rise.
  const bool keeps_graphs =
      holder.graphs >= value_in(&baseline, holder, graph_count) + min_validation_graphs;
  return keeps_graphs ? std::max(added, census.rise) : added;
}

evidence::ValidationHolder classify_holder(const Holder& holder) {
  using enum evidence::ValidationHolder::Contents;
  if (holder.graphs >= min_validation_graphs) return {graphs};
  return {is_weights_backup(holder) ? weights_backup : outputs};
}

bool validates_with_gradients(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
    return std::ranges::any_of(entry.second.in_phases, [](const Census& census) {
      const Holdings& holdings = census.holdings;
      return holdings.moment == "validation" && holdings.steps > 0 && holdings.makes_graphs;
    });
  });
}

void find_validation_peak(DiagnosisContext& context) {
  const bool has_gradients = validates_with_gradients(context.summary);
  const auto spike = has_gradients ? context.summary.peaks.spike_in("validation")
                                   : find_transient(context, "validation");
  if (!spike || !spike->training_peak || context.has(Cause::duplicate_weights)) return;
  const Bytes training_peak = *spike->training_peak;
  const Bytes excess = std::min(spike->height, spike->peak - training_peak);
  // Validation needs memory for its activations, so the bar is higher if no mistake is evident.
  const bool stands_out = has_gradients || excess >= std::max(128 * MiB, training_peak / 4);
  if (!context.is_large(excess) || !stands_out) return;

  const evidence::ValidationPeak peak{spike->peak, training_peak, has_gradients};
  Finding& finding = context.add(peak, excess, spike->time, spike->time);
  if (!has_gradients) finding.confidence = Confidence::likely;
}

}  // namespace

void find_validation_spike(DiagnosisContext& context) {
  if (const auto spike = find_spike(context, "validation", kept_by_validation)) {
    Finding& finding = add_spike(context, classify_holder(*spike->holder), *spike);
    set_holder(finding, *spike->holder, *spike->census);
    demote_if_below_training(context, finding, "validation");
  } else {
    find_validation_peak(context);
  }
}

}  // namespace lowtide
