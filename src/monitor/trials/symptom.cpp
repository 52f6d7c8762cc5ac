#include "monitor/trials/classifier.h"

#include <algorithm>

namespace lowtide::trials {
namespace {

constexpr double least_suspicious_rise = 48.0 * MiB;

/// A short run of a large job makes a note of growth that a long one would not survive. It is a
/// problem once it is more than drift, and has shown twice.
bool recurs(const Finding& note, std::span<const RunMetrics> earlier) {
  const auto is_it = [&](const Finding& other) {
    return is_growth(other) && other.on_gpu == note.on_gpu;
  };
  const auto has_it = [&](const RunMetrics& run) {
    return std::ranges::any_of(run.findings, is_it);
  };
  return (note.confidence == Confidence::confirmed || note.bytes >= most_drift) &&
         std::ranges::any_of(earlier, has_it);
}

std::vector<Finding> problems_that_pile_up(const RunMetrics& run, Device device) {
  auto found = run.findings;
  std::erase_if(found, [&](const Finding& finding) {
    return !is_problem(finding) || !accumulates(finding) || device_of(finding) != device;
  });
  return found;
}

}  // namespace

std::optional<Problem> Problem::of(std::span<const RunMetrics> runs) {
  const RunMetrics& run = runs.back();
  for (const Finding& finding : run.findings) {
    const Device device = device_of(finding);
    const bool died_of_another = run.ran_out_of && run.ran_out_of != device;
    if (!is_growth(finding) || died_of_another) continue;
    if (!is_problem(finding) && !recurs(finding, runs.first(runs.size() - 1))) continue;
    auto findings = problems_that_pile_up(run, device);
    std::erase_if(findings, [&](const Finding& other) { return is_same(finding, other); });
    findings.insert(findings.begin(), finding);
    return Problem{Kind::growth, device, findings, run};
  }
  if (const auto device = run.ran_out_of) {
    return Problem{Kind::exhaustion, *device, problems_that_pile_up(run, *device), run};
  }
  for (const Finding& finding : run.findings) {
    // Any workers need their queue. That is a constant cost, until the job dies of it.
    const bool is_constant = finding.cause == "loader-queue" || finding.cause == "idle-weights";
    if (is_problem(finding) && !(is_constant && run.has_succeeded())) {
      return Problem{Kind::finding, device_of(finding), {finding}, run};
    }
  }
  return std::nullopt;
}

bool is_suspicious(const RunMetrics& run) {
  const auto rises = [](const std::optional<Slope>& slope) {
    return slope && slope->rise >= std::max(least_suspicious_rise, slope->error());
  };
  return std::ranges::any_of(run.findings, is_growth) || rises(run.slope) || rises(run.gpu_slope);
}

}  // namespace lowtide::trials
