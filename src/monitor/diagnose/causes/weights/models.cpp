#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/weights/holder_spike.h"
#include "monitor/summary/activity.h"

// Detectors of models that exist twice, and of those that are never used.
namespace lowtide {
namespace {

/// The holder's copies of live weights that were not there at `before`.
Bytes newly_copied(const Holder& holder, const Census* before) {
  return before == nullptr ? 0 : holder.copies - value_in(before, holder, &Holder::like_weights);
}

/// The bytes of a second model, whether or not it has its values yet.
Bytes second_model(const Holder& holder, const CensusHistory& history, const Census& census) {
  const CopyOrigin& origin = origin_of(holder);
  const bool is_model = origin.builds_model || origin.twin || !origin.components.empty() ||
                        (holder.modules > 0 && holder.copies > holder.like_weights / 2);
  const bool has_other_purpose = origin.is_best || origin.for_save;
  if (!is_model || has_other_purpose || history.step_before(census) == nullptr) return 0;
  return new_like_weights(holder, history, census);
}

Bytes copied_for_validation(const Holder& holder, const CensusHistory& history,
                            const Census& census) {
  if (census.holdings.moment != "validation" || holder.modules == 0) return 0;
  const CopyOrigin& origin = origin_of(holder);
  const Census* step = history.step_before(census);
  // An average that is begun late is still there at the next step, and is no mistake.
  const bool is_average = is_named_as_average(holder) && step != &history.at_steps.back() &&
                          step != nullptr && value_in(std::next(step), holder, total_bytes) > 0;
  if (is_average || origin.is_best || origin.restored_at) return 0;
  // A second model with other values is a duplicate only if its twin is trained: it then holds an
  // earlier state. The twin of a frozen model is simply another model.
  const bool is_other_state = origin.twin && !origin.is_of_frozen && step != nullptr;
  return is_other_state ? new_like_weights(holder, history, census) : newly_copied(holder, step);
}

void add_duplicate(DiagnosisContext& context, const HolderSpike& spike,
                   evidence::DuplicateWeights::When when) {
  const Holder& holder = spike.holder();
  const bool has_equal_values = holder.copies > holder.like_weights / 2;
  const evidence::DuplicateWeights duplicate{
      .when = when, .has_equal_values = has_equal_values, .has_average = has_average(spike)};
  Finding& finding = add_holder_spike(context, duplicate, spike);
  if (!has_equal_values) finding.confidence = Confidence::likely;
}

bool has_duplicate_that_needs(const DiagnosisContext& context, const Holder& idle) {
  const std::string path = "." + idle.path.value_or("");
  const auto& references = origin_of(idle).references;
  const auto is_idle = [&](const std::string& live) {
    const std::string variable = live.substr(0, live.find('['));
    return path.ends_with("." + live) || path.ends_with("." + variable) ||
           std::ranges::count(references, live) > 0;
  };
  return std::ranges::any_of(context.findings, [&](const Finding& finding) {
    if (finding.cause != Cause::duplicate_weights || !finding.seen) return false;
    const CopyOrigin& origin = origin_of(finding.seen->holder);
    return (origin.twin && is_idle(*origin.twin)) ||
           std::ranges::any_of(origin.components,
                               [&](const auto& entry) { return is_idle(entry.second); });
  });
}

/// A job may have no room for its first copy of the best weights, and so take no step with it.
void find_first_best_weights(DiagnosisContext& context) {
  auto spike = find_holder_spike(context, [](const Holder& holder, auto&&...) {
    return origin_of(holder).is_best ? holder.like_weights : 0;
  });
  if (!spike) {
    spike = find_unfinished_spike(
        context, [](const CopyOrigin& origin, auto&&...) { return origin.is_best; });
  }
  if (spike) add_holder_spike(context, evidence::DuplicateWeights{}, *spike);
}

void add_references(CopyOrigin& of_all, const CopyOrigin& origin) {
  for (const std::string& reference : origin.references) {
    if (std::ranges::count(of_all.references, reference) == 0)
      of_all.references.push_back(reference);
  }
  // Orders lines by number: in one file, the longer text has the larger number.
  const auto order = [](const auto& line) { return std::pair(line.value_or("").size(), line); };
  of_all.read_at = std::ranges::max(of_all.read_at, origin.read_at, {}, order);
  if (!of_all.needed_at) of_all.needed_at = origin.needed_at;
}

/// Whether the job was still about as large half way from the census to the end of its work.
bool stays_after(const Census& census, const RunSummary& summary) {
  const auto samples = summary.by_time.samples();
  const Seconds later = (census.time + summary.end_of_work()) / 2;
  const auto sample = std::ranges::lower_bound(samples, later, {}, &CompactSample::time);
  return sample != samples.end() && sample->usage.total() >= census.level - (32 * MiB);
}

}  // namespace

void find_duplicate_weights_in_validation(DiagnosisContext& context) {
  if (const auto spike = find_holder_spike(context, copied_for_validation)) {
    add_duplicate(context, *spike, evidence::DuplicateWeights::When::in_validation);
    return;
  }
  // A model that was not seen to run may be meant to replace the live one, as in a new fold. That
  // matters only if there was no room for both.
  if (!context.summary.is_short_of_ram()) return;
  auto spike = find_holder_spike(context, second_model);
  const auto unfinished = find_unfinished_spike(
      context, [](const CopyOrigin& origin, const CensusHistory& history, const Census& census) {
        return origin.builds_model && !origin.for_save && history.step_before(census) != nullptr;
      });
  if (unfinished && (!spike || unfinished->bytes > spike->bytes / 4 * 5)) spike = unfinished;
  if (spike) add_duplicate(context, *spike, evidence::DuplicateWeights::When::short_of_memory);
}

void find_duplicate_weights_in_training(DiagnosisContext& context) {
  if (context.has(Cause::duplicate_weights)) return;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (!history.has_steps) continue;
    for (const Census& census : history.at_steps) {
      const Census& first = history.at_steps.front();
      const auto copied = [&](const Holder& holder) -> Bytes {
        if (context.has_named(holder)) return 0;
        // The best weights so far may be far from the live ones, and older than training.
        if (origin_of(holder).is_best) return holder.like_weights;
        return std::min(newly_copied(holder, &first), 2 * (census.level - first.level));
      };
      const auto& holders = census.holdings.holders;
      const auto largest = std::ranges::max_element(holders, {}, copied);
      if (largest == holders.end() || !context.is_large(copied(*largest))) continue;

      const evidence::DuplicateWeights duplicate{.has_equal_values = largest->copies > 0,
                                                 .has_average = is_named_as_average(*largest)};
      Finding& finding = context.add(duplicate, copied(*largest), census.time, census.time);
      // An EMA or a teacher model is a copy made on purpose, and looks the same.
      finding.severity = context.problem_if_short_of_memory();
      finding.on_gpu = is_mostly_on_gpu(*largest);
      set_copy_holder(finding, *largest, census);
      return;
    }
  }
  if (context.summary.is_short_of_ram()) find_first_best_weights(context);
}

void find_repeated_model(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  if (summary.trains() || summary.count_of("load") < 2) return;
  for (const auto& [pid, history] : summary.censuses.of_trainers()) {
    const Census* last = history.latest();
    if (last == nullptr) continue;
    // A model that is still being loaded may be about to replace the other.
    const Activity activity = activity_of(last->holdings.stack);
    const bool is_loading = activity == Activity::load || activity == Activity::model;
    if (is_loading && !summary.is_short_of_ram() && !stays_after(*last, summary)) continue;
    const auto& holders = last->holdings.holders;
    Bytes bytes = 0;
    for (const Holder& holder : holders) bytes += holder.repeated;
    if (!context.is_large(bytes)) continue;

    if (auto& growth = context.growths.trainer) {
      growth->unclaimed = std::max(growth->unclaimed - static_cast<double>(bytes), 0.0);
    }
    Finding& finding = context.add(evidence::RepeatedModel{}, bytes, last->time, last->time);
    const Holder& largest = *std::ranges::max_element(holders, {}, &Holder::repeated);
    set_holder(finding, largest, *last);
    for (const Census& census : history.in_phases) {
      if (!largest.addition && census.holdings.moment == "load" && census.holdings.line) {
        finding.location = census.holdings.line;
      }
    }
    return;
  }
}

void find_idle_weights(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (history.at_steps.empty() || history.at_steps.back().holdings.steps_traced < 2) continue;
    const Census& first = history.at_steps.front();
    const Census& last = history.at_steps.back();
    Bytes bytes = 0;
    CopyOrigin of_all;
    const Holder* largest = nullptr;
    for (const Holder& holder : last.holdings.holders) {
      // An EMA of the weights is never called either, but is kept on purpose.
      const bool is_copy =
          value_in(&first, holder, &Holder::copies) + holder.copies > holder.unused / 2;
      if (holder.unused == 0 || is_copy || context.has_named(holder)) continue;
      // The remedy for a duplicate of these weights puts them to use.
      if (has_duplicate_that_needs(context, holder)) continue;
      bytes += holder.unused;
      add_references(of_all, origin_of(holder));
      if (largest == nullptr || holder.unused > largest->unused) largest = &holder;
    }
    bytes = std::min(bytes, last.level);  // earlier recordings also count mapped weights
    if (largest == nullptr || !context.is_large(bytes)) continue;

    Finding& finding =
        context.add(evidence::IdleWeights{.steps_traced = last.holdings.steps_traced}, bytes,
                    first.time, last.time);
    finding.severity = context.problem_if_short_of_memory();
    finding.confidence = Confidence::likely;
    finding.on_gpu = is_mostly_on_gpu(*largest);
    Holder named = *largest;
    of_all.line = origin_of(named).line;
    named.origin = of_all;
    set_copy_holder(finding, named, last);
    return;
  }
}

}  // namespace lowtide
