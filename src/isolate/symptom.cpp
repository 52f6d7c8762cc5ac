#include "isolate/symptom.h"

#include <algorithm>

namespace lowtide::isolate {
namespace {

constexpr double least_suspicious_rise = 48.0 * MiB;

/// A short run makes a note of growth that a long one would not survive. It is a symptom once it is
/// beyond doubt, and has shown twice.
bool recurs(const Finding& note, std::span<const Vitals> earlier) {
  const auto is_it = [&](const Finding& other) { return is_growth(other) && is_same(note, other); };
  return note.confidence == Confidence::confirmed &&
         std::ranges::any_of(
             earlier, [&](const Vitals& run) { return std::ranges::any_of(run.findings, is_it); });
}

}  // namespace

std::optional<Symptom> Symptom::of(std::span<const Vitals> runs) {
  const Vitals& run = runs.back();
  const auto piling_up_on = [&](Device device) {
    auto found = run.findings;
    std::erase_if(found, [&](const Finding& finding) {
      const bool counts = is_growth(finding) || (accumulates(finding) && is_problem(finding));
      return !counts || device_of(finding) != device;
    });
    return found;
  };

  const auto growth = std::ranges::find_if(run.findings, [&](const Finding& finding) {
    // What the job died of comes first.
    if (!is_growth(finding) || run.ran_out_of.value_or(device_of(finding)) != device_of(finding))
      return false;
    return is_problem(finding) || recurs(finding, runs.first(runs.size() - 1));
  });
  if (growth != run.findings.end()) {
    Symptom symptom{Kind::growth, device_of(*growth), piling_up_on(device_of(*growth)), run};
    std::ranges::partition(symptom.findings,
                           [&](const Finding& finding) { return is_same(finding, *growth); });
    return symptom;
  }
  if (const auto device = run.ran_out_of) {
    return Symptom{Kind::exhaustion, *device, piling_up_on(*device), run};
  }
  for (const Finding& finding : run.findings) {
    // Any workers need their queue. That is a constant cost, until the job dies of it.
    const bool is_constant = finding.cause == "loader-queue" || finding.cause == "idle-weights";
    if (is_problem(finding) && !(is_constant && run.has_succeeded())) {
      return Symptom{Kind::finding, device_of(finding), {finding}, run};
    }
  }
  return std::nullopt;
}

bool is_suspicious(const Vitals& run) {
  const auto rises = [](const std::optional<Slope>& slope) {
    return slope && slope->rise >= std::max(least_suspicious_rise, slope->error());
  };
  return std::ranges::any_of(run.findings, is_growth) || rises(run.slope) || rises(run.gpu_slope);
}

}  // namespace lowtide::isolate
