#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr const char* alike =
    "Its tensors have the shapes of live weights and nearly their values, and were not there when "
    "training began.";

Bytes newly_copied(const Holder& holder, const Census* before) {
  return before == nullptr ? 0 : holder.copies - figure_in(before, holder, figures::like_weights);
}

}  // namespace

void find_duplicate_weights(DiagnosisContext& context) {
  const auto spike =
      find_spike(context, "validation",
                 [](const Holder& holder, const CensusHistory& history, const Census& census) {
                   return holder.modules > 0 ? newly_copied(holder, history.before(census)) : 0;
                 });
  if (!spike) return;
  Finding& finding = add_spike(context, "duplicate-weights", *spike);
  finding.summary = fmt::format("Validation makes a second copy of {} of live weights.",
                                format_size(spike->bytes));
  blame(finding, *spike->holder, *spike->census, "is the copy");
  finding.evidence.emplace_back(alike);
  finding.remedy =
      "Validate on the live modules: `lowtide.pipeline(cls, path, components=...)` builds a "
      "pipeline around them, and `lowtide.validation(model)` switches them over and back.";
}

void find_lasting_duplicate_weights(DiagnosisContext& context) {
  if (context.has("duplicate-weights")) return;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.steady) {
      const Census& first = history.steady.front();
      const auto copied = [&](const Holder& holder) {
        return context.has_named(holder)
                   ? 0
                   : std::min(newly_copied(holder, &first), 2 * (census.level - first.level));
      };
      const auto& holders = census.holdings.holders;
      const auto largest = std::ranges::max_element(holders, {}, copied);
      if (largest == holders.end() || !context.is_large(copied(*largest))) continue;

      Finding& finding =
          context.add("duplicate-weights", copied(*largest), census.time, census.time);
      // An average or a teacher is made on purpose, and looks the same.
      if (!context.summary.is_short_of_memory()) finding.severity = Severity::note;
      finding.on_gpu = is_mostly_on_gpu(*largest);
      finding.summary = fmt::format("A second copy of {} of live weights appeared {}.",
                                    format_size(finding.bytes), when_of(census));
      blame(finding, *largest, census, "holds it");
      finding.evidence.emplace_back(alike);
      finding.remedy =
          "Unless training needs it, write it to disk with `lowtide.save`, or use the live modules "
          "through `lowtide.pipeline`.";
      return;
    }
  }
}

}  // namespace lowtide
