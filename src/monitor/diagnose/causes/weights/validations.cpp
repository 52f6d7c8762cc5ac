#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/weights/holder_spike.h"

// The detector of validations that gather outputs, back the weights up, or leave gradients on.
namespace lowtide {
namespace {

constexpr std::int64_t min_validation_graphs = 4;

bool is_weights_backup(const Holder& holder) {
  const CopyOrigin& origin = origin_of(holder);
  if (origin.restored_at) return true;
  // Outputs can have a weight's shape by chance, but are not read from a model's weights.
  const bool may_be_weights = !holder.origin || origin.source || holder.copies > 0;
  return holder.like_weights > total_bytes(holder) / 2 && holder.modules == 0 && may_be_weights;
}

/// Whether an earlier census of the same validation found clearly less.
bool was_smaller_earlier(const CensusHistory& history, const Census& census,
                         const std::function<Bytes(const Census&)>& size_at) {
  return std::ranges::any_of(history.in_phases, [&](const Census& earlier) {
    const Bytes then = size_at(earlier);
    return earlier.holdings.moment == "validation" && earlier.time < census.time &&
           earlier.holdings.steps == census.holdings.steps && then > 0 &&
           then < size_at(census) / 6 * 5;
  });
}

/// Whether the holder grows from batch to batch, rather than being one batch's output.
bool is_accumulated(const Holder& holder, const CensusHistory& history, const Census& census) {
  if (holder.kind == "list" && holder.items >= 4 && history.step_before(census)) return true;
  return was_smaller_earlier(history, census,
                             [&](const Census& at) { return value_in(&at, holder, total_bytes); });
}

bool is_cache(const Holder& holder, const CensusHistory& history, const Census& census) {
  const auto next = std::ranges::upper_bound(history.at_steps, census.time, {}, &Census::time);
  const bool outlives_validation = history.has_steps && next != history.at_steps.end() &&
                                   value_in(&*next, holder, total_bytes) >= total_bytes(holder);
  return holder.of_dataset || holder.kind == "lru_cache" ||
         (outlives_validation && holder.kind == "dict" && holder.items > 16);
}

/// A validation with no training before it is compared with its own first census.
const Census* baseline_of(const CensusHistory& history, const Census& census) {
  if (const Census* step = history.step_before(census)) return step;
  const auto first = std::ranges::find(history.in_phases, std::string("validation"),
                                       [](const Census& other) { return other.holdings.moment; });
  return first == history.in_phases.end() ? &census : &*first;
}

/// Graphs that were there at the last step say nothing about this validation.
bool gathers_graphs(const Holder& holder, const CensusHistory& history, const Census& census) {
  const auto before = value_in(baseline_of(history, census), holder, graph_count);
  return holder.graphs >= before + min_validation_graphs && !is_weights_backup(holder);
}

Bytes kept_by_validation(const Holder& holder, const CensusHistory& history, const Census& census) {
  if (!was_taken_in(census, "validation") && !origin_of(holder).restored_at) return 0;
  const bool accumulates =
      is_accumulated(holder, history, census) && !is_cache(holder, history, census);
  if (origin_of(holder).is_best || (!is_weights_backup(holder) && !accumulates)) return 0;
  const Census* baseline = baseline_of(history, census);
  if (is_weights_backup(holder)) {
    return holder.like_weights - value_in(baseline, holder, &Holder::like_weights);
  }
  const Bytes added = total_bytes(holder) - value_in(baseline, holder, total_bytes);
  // A census cannot size graphs, so a holder of graphs is charged with the process's whole rise.
  return gathers_graphs(holder, history, census) ? std::max(added, census.rise) : added;
}

/// A comprehension is gathering the outputs, or the job ran short while it made a backup.
std::optional<HolderSpike> find_unfinished(const DiagnosisContext& context) {
  return find_unfinished_spike(
      context, [&](const CopyOrigin& origin, const CensusHistory& history, const Census& census) {
        if (origin.restored_at) return !origin.is_best && context.summary.is_short_of_ram();
        return origin.variable && !origin.call && !origin.builds_model &&
               census.holdings.moment == "validation" && history.step_before(census) != nullptr &&
               was_smaller_earlier(history, census, [](const Census& at) { return at.rise; });
      });
}

bool validates_with_gradients(const Census& census) {
  const Holdings& holdings = census.holdings;
  return holdings.moment == "validation" && holdings.steps > 0 && holdings.makes_graphs;
}

void add_validation_holder(DiagnosisContext& context, HolderSpike spike) {
  using enum evidence::ValidationHolder::Contents;
  const Census& census = *spike.census;
  Holder& holder = spike.parts.front().holder;
  if (!holder.path && !holder.origin) holder.origin = census.holdings.origin;
  evidence::ValidationHolder found{.held = spike.parts.front().bytes,
                                   .has_average = has_average(spike),
                                   .follows_training = context.summary.trains()};
  if (is_weights_backup(holder)) {
    found.contents = weights_backup;
  } else if (gathers_graphs(holder, *spike.history, census) ||
             (!holder.kind && validates_with_gradients(census))) {
    found.contents = graphs;
  }
  // A census seldom comes at the peak, and a `cat` at the end doubles what was gathered.
  const auto phase = context.summary.peaks.spike_in("validation");
  if (phase && !is_mostly_on_gpu(holder) && phase->height >= spike.bytes / 10 * 9) {
    spike.bytes = phase->height;
    found.peak = phase->peak;
  }
  Finding& finding = add_holder_spike(context, found, spike);
  if (found.contents != weights_backup && holder.addition && origin_of(holder).call != "Trainer") {
    finding.location = holder.addition->line;
  }
  demote_if_below_training(context, finding, "validation", census.level);
}

/// The line that calls the model, in the highest census of a validation.
std::optional<std::string> line_of_validation(const RunSummary& summary) {
  const Census* highest = nullptr;
  for (const auto& [pid, history] : summary.censuses.of_trainers()) {
    for (const auto* censuses : {&history.in_phases, &history.at_peaks}) {
      for (const Census& census : *censuses) {
        const bool is_higher = highest == nullptr || census.rise > highest->rise;
        const bool has_line = census.holdings.origin && census.holdings.origin->line;
        if (was_taken_in(census, "validation") && has_line && is_higher) highest = &census;
      }
    }
  }
  return highest != nullptr ? highest->holdings.origin.value_or(CopyOrigin{}).line : std::nullopt;
}

void find_validation_peak(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  const bool has_gradients =
      std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
        return std::ranges::any_of(entry.second.in_phases, validates_with_gradients);
      });
  const auto spike = summary.peaks.spike_in("validation");
  if (!spike || !spike->training_peak || !summary.trains()) return;
  if (context.has(Cause::duplicate_weights)) return;
  const Bytes training_peak = *spike->training_peak;
  const Bytes height = spike->height - (has_gradients ? 0 : spike->kept);
  const Bytes excess = std::min(height, spike->peak - training_peak);
  // Validation needs memory for its activations, so the bar is higher if no mistake is evident.
  const bool stands_out = has_gradients || excess >= std::max(128 * MiB, training_peak / 4);
  if (!context.is_large(excess) || !stands_out) return;

  const evidence::ValidationPeak peak{
      .peak = spike->peak, .training_peak = training_peak, .has_gradients = has_gradients};
  Finding& finding = context.add(peak, excess, spike->time, spike->time);
  finding.location = line_of_validation(summary);
  if (!finding.location) finding.location = spike->line;
  if (!has_gradients) finding.confidence = Confidence::likely;
}

}  // namespace

void find_validation_spike(DiagnosisContext& context) {
  auto spike = find_holder_spike(context, kept_by_validation);
  if (!spike && !context.has(Cause::duplicate_weights)) spike = find_unfinished(context);
  if (spike) {
    add_validation_holder(context, std::move(*spike));
  } else {
    find_validation_peak(context);
  }
}

}  // namespace lowtide
