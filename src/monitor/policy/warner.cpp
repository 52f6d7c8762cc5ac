#include "monitor/policy/warner.h"

#include <algorithm>
#include <utility>

#include "monitor/diagnose/inputs.h"
#include "monitor/diagnose/outlook.h"
#include "monitor/recording/recorder.h"

namespace lowtide {
namespace {

constexpr Seconds max_forecast = 7 * 24 * 3600;
constexpr double diagnosis_cpu_share = 0.0005;

bool threatens_limit(const Finding& finding, const RunSummary& summary) {
  if (finding.severity != Severity::problem || is_about_inputs(finding.cause)) return false;
  if (finding.cause == Cause::gpu_spill) return true;  // no error will ever tell of it
  if (!finding.time_to_limit) return summary.is_short_of_memory();
  // Growth may be a warm-up, so a forecast is trusted only for a multiple of the time observed.
  const Seconds trusted = (finding.holder ? 50 : 20) * (finding.to - finding.from);
  return !is_importing(summary) && *finding.time_to_limit <= std::min(trusted, max_forecast);
}

}  // namespace

std::vector<Finding> Warner::check(const RunSummary& summary, const Diagnosis& diagnosis) {
  const auto suspected_before = std::exchange(suspected_, {});
  std::vector<Finding> warnings;
  for (const Finding& finding : diagnosis.findings) {
    if (!threatens_limit(finding, summary)) continue;
    const Cause cause = finding.cause;
    suspected_.insert(cause);
    // The same growth may be unexplained at one check and explained at another.
    auto& warned = finding.on_gpu ? warned_for_gpu_ : warned_for_ram_;
    const bool is_repeat = cause == Cause::unexplained_growth
                               ? !warned.empty()
                               : warned.contains(Cause::unexplained_growth);
    if (suspected_before.contains(cause) && !is_repeat && warned.insert(cause).second) {
      warnings.push_back(finding);
    }
  }
  return warnings;
}

std::vector<Finding> Warner::check_inputs(const RunSummary& summary) {
  std::vector<Finding> warnings = find_input_faults(summary);
  std::erase_if(warnings, [&](const Finding& finding) {
    const auto* mismatch = std::get_if<evidence::InputMismatch>(&finding.evidence);
    const std::string module = mismatch == nullptr ? "" : mismatch->training.call.module;
    return !warned_for_inputs_.emplace(module, finding.location).second;
  });
  return warnings;
}

void Warner::schedule_next(Seconds now, Seconds cpu_time) {
  next_check_ =
      now + std::max(2 * Recorder::max_sample_interval(now), cpu_time / diagnosis_cpu_share);
}

}  // namespace lowtide
