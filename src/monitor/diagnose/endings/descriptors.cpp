#include <algorithm>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"

namespace lowtide {
namespace {

bool is_near_limit(const std::optional<DescriptorUse>& use) {
  return use && use->open >= use->limit - (use->limit / 10);
}

}  // namespace

std::optional<Explanation> explain_descriptors(const EndingContext& context) {
  const auto& fullest = context.exit_conditions.descriptors;
  for (const ProbeMessage* message : context.failures) {
    // "ancdata": a descriptor that is sent to a process with no room for it is silently dropped.
    if (!mentions(message, {"too many open files", "items of ancdata"})) continue;
    Explanation found = context.from_exception(EndingCause::descriptors, *message);
    if (message->failure) found.descriptors = message->failure->descriptors;
    if (!is_near_limit(found.descriptors) && is_near_limit(fullest)) {
      found.descriptors = fullest;  // a worker ran out, and its trainer raised
    }
    found.evidence = evidence::DescriptorsExhausted{is_near_limit(found.descriptors)};
    return found;
  }
  const bool has_no_other_reason =
      context.exited_with_error() && std::ranges::all_of(context.failures, is_secondary_failure);
  if (!has_no_other_reason || !is_near_limit(fullest)) return std::nullopt;
  return Explanation{.cause = EndingCause::descriptors,
                     .confidence = Confidence::likely,
                     .evidence = evidence::DescriptorsExhausted{.is_near_limit = true},
                     .descriptors = fullest};
}

}  // namespace lowtide
