#include <fmt/format.h>

#include "diagnose/causes/causes.h"
#include "diagnose/spike.h"
#include "diagnose/wording.h"

namespace lowtide {
namespace {

constexpr const char* load_in_place =
    "Resume with `lowtide.load(path, into=model)`, which reads straight into the live tensors.";

bool find_kept_checkpoint(Case& found) {
  for (const auto& [pid, history] : found.account.censuses.of_trainers()) {
    if (history.steady.empty()) continue;
    const Census& census = history.steady.back();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : census.holdings.holders) {
      bytes += holder.loaded;
      if (largest == nullptr || holder.loaded > largest->loaded) largest = &holder;
    }
    if (largest == nullptr || !found.is_large(bytes) || found.has_named(*largest)) continue;

    Finding& finding = found.add("load-spike", bytes, history.steady.front().time, census.time);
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

void find_load_spike(Case& found) {
  if (find_kept_checkpoint(found)) return;
  const auto loaded = [&](const Holder& holder, const CensusHistory& history,
                          const Census& census) {
    const bool is_for_a_duplicate = found.has("duplicate-weights") && history.before(census);
    return is_for_a_duplicate ? 0 : holder.loaded;
  };
  if (const auto spike = find_spike(found, "load", loaded)) {
    Finding& finding = add_spike(found, "load-spike", *spike);
    finding.summary = fmt::format("A checkpoint of {} is read whole, beside the live weights.",
                                  format_size(spike->bytes));
    if (spike->holder->path) blame(finding, *spike->holder, *spike->census, "holds it");
  } else if (const auto excursion = find_transient(found, "load");
             excursion && !found.has("duplicate-weights")) {
    add_transient(found, "load", *excursion);
  } else {
    return;
  }
  found.findings.back().remedy = load_in_place;
  weigh_against_training(found, found.findings.back(), "load");
}

}  // namespace lowtide
