#include "monitor/trials/run_metrics.h"

#include <algorithm>

namespace lowtide::trials {
namespace {

std::optional<Trend> trend_on(const Window& window, Device device) {
  if (device == Device::ram) return window.trend(total_with_swap);
  const auto allocated = window.trend(&Row::gpu_allocated);
  return allocated ? allocated : window.trend(&Row::gpu);
}

std::optional<Slope> slope_of(const Verdict& verdict, Device device) {
  if (!verdict.window) return std::nullopt;
  const Window& window = *verdict.window;
  const auto trend = trend_on(window, device);
  if (!trend) return std::nullopt;
  const Row& first = window.rows.front();
  const Row& last = window.rows.back();
  Slope slope{.noise = trend->noise,
              .steady = trend->steady,
              .epochs = window.by_epoch ? static_cast<double>(last.epoch - first.epoch) : 0,
              .steps = static_cast<double>(last.steps - first.steps),
              .seconds = std::max(window.duration(), 1e-3)};

  // Findings see growth that starts late, or that noise in another process hides in the total.
  double found = 0;
  for (const Finding& finding : verdict.findings) {
    if (device_of(finding) != device || finding.attempt || finding.is_elsewhere) continue;
    const auto rate = window.by_epoch ? finding.bytes_per_epoch : finding.bytes_per_second;
    found += static_cast<double>(rate.value_or(0));
  }
  if (found > 0) slope.steady = true;
  const double rate = found > 0 ? std::max(found, trend->rate) : trend->rate;
  slope.rise = rate * (window.by_epoch ? slope.epochs : slope.seconds);
  return slope;
}

std::map<std::string, PhasePeak> highs_of(const RunSummary& summary, const Verdict& verdict) {
  std::map<std::string, PhasePeak> phases;
  const auto raise = [&](const std::string& phase, Bytes peak) {
    phases[phase].peak = std::max(phases[phase].peak, peak);
  };
  for (const auto& point : summary.timeline.points()) {
    if (point.peak_phase != 0) raise(summary.timeline.phase_names()[point.peak_phase], point.peak);
  }
  for (const std::string phase : {"validation", "save", "load"}) {
    const auto excursion = summary.peaks.excursion(phase);
    if (!excursion) continue;
    raise(phase, excursion->peak);
    Bytes spike = std::max<Bytes>(excursion->height, 0);
    for (const Finding& finding : verdict.findings) {  // a copy may be made before the phase begins
      if (finding.cause == phase + "-spike" && !finding.on_gpu && !finding.is_elsewhere) {
        spike = std::max(spike, finding.bytes);
      }
    }
    phases[phase].spike = spike;
  }
  return phases;
}

std::optional<Device> exhausted_by(const RunSummary& summary) {
  const Outcome outcome = summary.ending.outcome;
  if (outcome == Outcome::over_limit || outcome == Outcome::oom_killed) return Device::ram;
  if (outcome == Outcome::gpu_oom) return Device::gpu;
  return std::nullopt;
}

}  // namespace

double Slope::rise_over(const Slope& other) const {
  // Fewer workers make a job slower, and so its leak per second.
  if (epochs > 0 && other.epochs > 0) return rise * other.epochs / epochs;
  if (steps > 0 && other.steps > 0) return rise * other.steps / steps;
  return rise * other.seconds / seconds;
}

RunMetrics RunMetrics::of(const RunSummary& summary, const Verdict& verdict) {
  RunMetrics metrics{.ending = summary.ending,
                     .ran_out_of = exhausted_by(summary),
                     .duration = summary.duration(),
                     .epochs = summary.count_of("epoch"),
                     .peak = summary.peak ? std::optional(summary.peak->bytes) : std::nullopt,
                     .gpu_peak = summary.gpu_peak,
                     .slope = slope_of(verdict, Device::ram),
                     .gpu_slope = slope_of(verdict, Device::gpu),
                     .phases = highs_of(summary, verdict),
                     .findings = verdict.findings};
  for (const Attempt& attempt : summary.earlier) {
    metrics.duration += attempt.duration;
    metrics.epochs += attempt.counts.value_or(Counts{})["epoch"];
    metrics.peak = max_known(metrics.peak, attempt.peak);
  }
  return metrics;
}

bool RunMetrics::has_succeeded() const {
  return ending.outcome == Outcome::stopped ||
         (ending.outcome == Outcome::exited && ending.exit_code.value_or(0) == 0);
}

bool accumulates(const Finding& finding) {
  const auto& cause = finding.cause;
  return is_growth(finding) || cause.starts_with("retained-") || cause.ends_with("-growth") ||
         cause == "uncollected-cycles" || cause == "worker-pileup";
}

bool is_same(const Finding& a, const Finding& b) {
  return a.cause == b.cause && a.holder == b.holder;
}

}  // namespace lowtide::trials
