#include "monitor/trials/run_metrics.h"

#include <algorithm>

namespace lowtide::trials {
namespace {

std::optional<Trend> trend_on(const Window& window, Device device) {
  if (device == Device::ram) return window.trend(total_with_swap);
  const auto allocated = window.trend(&CompactSample::gpu_allocated);
  return allocated ? allocated : window.trend(&CompactSample::gpu);
}

std::optional<Slope> slope_of(const Diagnosis& diagnosis, Device device) {
  if (!diagnosis.window) return std::nullopt;
  const Window& window = *diagnosis.window;
  const auto trend = trend_on(window, device);
  if (!trend) return std::nullopt;
  const CompactSample& first = window.samples.front();
  const CompactSample& last = window.samples.back();
  Slope slope{.noise = trend->noise,
              .steady = trend->steady,
              .epochs = window.by_epoch ? static_cast<double>(last.epoch - first.epoch) : 0,
              .steps = static_cast<double>(last.steps - first.steps),
              .seconds = std::max(window.duration(), 1e-3)};

  // The total's trend can miss growth that starts late, or that noise in another process hides.
  double findings_rate = 0;
  for (const Finding& finding : diagnosis.findings) {
    if (device_of(finding) != device || finding.attempt || finding.is_from_other_node) continue;
    const auto rate = window.by_epoch ? finding.bytes_per_epoch : finding.bytes_per_second;
    findings_rate += static_cast<double>(rate.value_or(0));
  }
  if (findings_rate > 0) slope.steady = true;
  const double rate = findings_rate > 0 ? std::max(findings_rate, trend->rate) : trend->rate;
  slope.rise = rate * (window.by_epoch ? slope.epochs : slope.seconds);
  return slope;
}

std::map<std::string, PhasePeak> phase_peaks_of(const RunSummary& summary,
                                                const Diagnosis& diagnosis) {
  std::map<std::string, PhasePeak> phases;
  const auto raise = [&](const std::string& phase, Bytes peak) {
    phases[phase].peak = std::max(phases[phase].peak, peak);
  };
  for (const auto& point : summary.timeline.points()) {
    if (point.peak_phase != 0) raise(summary.timeline.phase_names()[point.peak_phase], point.peak);
  }
  for (const std::string phase : {"validation", "save", "load"}) {
    const auto phase_spike = summary.peaks.spike_in(phase);
    if (!phase_spike) continue;
    raise(phase, phase_spike->peak);
    Bytes spike = std::max<Bytes>(phase_spike->height, 0);
    // A finding also counts a copy that was made before the phase began.
    for (const Finding& finding : diagnosis.findings) {
      if (finding.on_gpu || finding.is_from_other_node) continue;
      if (name_of(finding.cause) == phase + "-spike") spike = std::max(spike, finding.bytes);
    }
    phases[phase].spike = spike;
  }
  for (const GpuPeak& peak : summary.gpu.phase_peaks()) {
    const auto phase = phases.find(peak.phase.value_or(""));
    if (phase != phases.end())
      phase->second.gpu_peak = max_known(phase->second.gpu_peak, peak.allocated);
  }
  return phases;
}

std::optional<Device> exhausted_device(const RunSummary& summary) {
  if (summary.ran_out_of_ram()) return Device::ram;
  if (summary.ending.outcome == Outcome::gpu_oom) return Device::gpu;
  return std::nullopt;
}

/// A looser match than is_same(): one run may lack the census that names the holder or the cause.
bool is_similar(const Finding& a, const Finding& b) {
  if (a.cause == b.cause) return !a.holder || !b.holder;
  // An account at an OOM gives a more exact cause to what a shorter run calls `gpu-growth`.
  if (a.cause == Cause::gpu_growth || b.cause == Cause::gpu_growth) {
    return a.on_gpu && b.on_gpu && accumulates(a) && accumulates(b);
  }
  return is_growth(a) && is_growth(b) && a.on_gpu == b.on_gpu &&
         (a.cause == Cause::unexplained_growth || b.cause == Cause::unexplained_growth);
}

bool rules_out_growth(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  const auto& old_slope = before.slope_on(device_of(finding));
  const auto& new_slope = after.slope_on(device_of(finding));
  if (!new_slope || (old_slope && new_slope->is_idle_beside(*old_slope))) return false;
  if (!old_slope || !is_growth(finding)) return true;
  // Growth that other findings explain does not belong to this finding.
  const bool is_explained = std::ranges::any_of(after.findings, is_growth);
  return (is_explained ? 0 : new_slope->rise) + new_slope->error() <
         old_slope->rise_over(*new_slope) / 2;
}

bool could_have_shown(const Finding& finding, const RunMetrics& before, const RunMetrics& after) {
  // A run that got further than the OOM, with no OOM of its own, has shown that the work fits.
  if (finding.is_main_cause && !accumulates(finding) && after.has_succeeded() && after.gpu_memory &&
      finding.cause != Cause::validation_spike) {
    return true;
  }
  const bool is_cut_short = !after.has_succeeded() && after.epochs <= before.epochs &&
                            (after.epochs > 0 || after.duration <= before.duration);
  if (is_cut_short) return false;
  if (accumulates(finding)) return rules_out_growth(finding, before, after);
  for (const auto& [phase, peak] : before.phases) {
    if (name_of(finding.cause) == phase + "-spike") return after.phases.contains(phase);
  }
  return !after.phases.empty() || before.phases.empty();  // a run without the probe has no phases
}

}  // namespace

double Slope::rise_over(const Slope& other) const {
  // Time is the last choice: with fewer workers a job is slower, and leaks less per second.
  if (epochs > 0 && other.epochs > 0) return rise * other.epochs / epochs;
  if (steps > 0 && other.steps > 0) return rise * other.steps / steps;
  return rise * other.seconds / seconds;
}

RunMetrics RunMetrics::of(const RunSummary& summary, const Diagnosis& diagnosis) {
  RunMetrics metrics{.ending = summary.ending,
                     .ran_out_of = exhausted_device(summary),
                     .duration = summary.duration(),
                     .epochs = summary.count_of("epoch"),
                     .peak = summary.peak ? std::optional(summary.peak->bytes) : std::nullopt,
                     .gpu_peak = summary.gpu.peak(),
                     .gpu_memory = GpuMemory::of(summary),
                     .slope = slope_of(diagnosis, Device::ram),
                     .gpu_slope = slope_of(diagnosis, Device::gpu),
                     .phases = phase_peaks_of(summary, diagnosis),
                     .findings = diagnosis.findings};
  for (const Attempt& attempt : summary.earlier_attempts) {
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
  const std::string_view cause = name_of(finding.cause);
  return is_growth(finding) || cause.starts_with("retained-") || cause.ends_with("-growth") ||
         finding.cause == Cause::uncollected_cycles || finding.cause == Cause::worker_pileup;
}

bool is_same(const Finding& a, const Finding& b) {
  return a.cause == b.cause && a.holder == b.holder;
}

Comparison Comparison::of(const RunMetrics& before, const RunMetrics& after) {
  Comparison result{.added = after.findings};
  std::vector<Finding> unmatched = before.findings;
  for (const auto matches : {is_same, is_similar}) {
    std::erase_if(unmatched, [&](const Finding& old) {
      const auto later = std::ranges::find_if(
          result.added, [&](const Finding& finding) { return matches(old, finding); });
      if (later == result.added.end()) return false;
      result.remaining.push_back({old, *later});
      result.added.erase(later);
      return true;
    });
  }
  for (const Finding& finding : unmatched) {
    (could_have_shown(finding, before, after) ? result.gone : result.unproven).push_back(finding);
  }
  return result;
}

}  // namespace lowtide::trials
