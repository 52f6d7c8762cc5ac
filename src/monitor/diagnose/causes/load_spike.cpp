#include <fmt/format.h>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr const char* load_in_place =
    "Resume with `lowtide.load(path, into=model)`, which reads straight into the live tensors.";

bool find_kept_checkpoint(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (history.steady.empty()) continue;
    const Census& census = history.steady.back();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : census.holdings.holders) {
      bytes += holder.loaded;
      if (largest == nullptr || holder.loaded > largest->loaded) largest = &holder;
    }
    if (largest == nullptr || !context.is_large(bytes) || context.has_named(*largest)) continue;

    Finding& finding = context.add("load-spike", bytes, history.steady.front().time, census.time);
    finding.on_gpu = is_mostly_on_gpu(*largest);
    finding.summary = fmt::format(
        "A loaded checkpoint of {} stays in memory beside the live weights.", format_size(bytes));
    blame(finding, *largest, census, "still held it " + when_of(census));
    finding.evidence.emplace_back(
        "Its tensors came from a load and have the weights' shapes, but no module or optimizer "
        "uses them.");
    finding.remedy = fmt::format("Delete it once it is applied. {}", load_in_place);
    return true;
  }
  return false;
}

}  // namespace

void find_load_spike(DiagnosisContext& context) {
  if (find_kept_checkpoint(context)) return;
  const auto loaded = [&](const Holder& holder, const CensusHistory& history,
                          const Census& census) {
    const bool is_for_a_duplicate = context.has("duplicate-weights") && history.before(census);
    return is_for_a_duplicate ? 0 : holder.loaded;
  };
  if (const auto spike = find_spike(context, "load", loaded)) {
    Finding& finding = add_spike(context, "load-spike", *spike);
    finding.summary = fmt::format("A checkpoint of {} is read whole, beside the live weights.",
                                  format_size(spike->bytes));
    if (spike->holder->path) blame(finding, *spike->holder, *spike->census, "holds it");
  } else if (const auto excursion = find_transient(context, "load");
             excursion && !context.has("duplicate-weights")) {
    add_transient(context, "load", *excursion);
  } else {
    return;
  }
  context.findings.back().remedy = load_in_place;
  weigh_against_training(context, context.findings.back(), "load");
}

}  // namespace lowtide
