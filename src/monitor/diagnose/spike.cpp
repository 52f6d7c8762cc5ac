#include "monitor/diagnose/spike.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Bytes min_spike = 48 * MiB;

HolderSpike spike_in(const DiagnosisContext& context, const CensusHistory& history,
                     const Census& census, const SpikeShare& share) {
  HolderSpike spike{.census = &census};
  Bytes largest = 0;
  for (const Holder& holder : census.holdings.holders) {
    const Bytes bytes = context.has_named(holder) ? 0 : share(holder, history, census);
    if (bytes <= 0) continue;
    spike.bytes = std::min(spike.bytes + bytes, max_bytes);
    if (bytes > largest) spike.holder = &holder;
    largest = std::max(largest, bytes);
  }
  // The process may grow somewhat less than its holders, by reusing free heap. If it grew far
  // less, the holders are backed by a mapped file, which costs nothing.
  if (census.rise < spike.bytes / 2) spike.bytes = census.rise;
  return spike;
}

}  // namespace

std::optional<HolderSpike> find_spike(const DiagnosisContext& context, std::string_view phase,
                                      const SpikeShare& share) {
  HolderSpike highest;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.in_phases) {
      if (census.holdings.moment != phase) continue;
      const HolderSpike spike = spike_in(context, history, census, share);
      if (spike.bytes > highest.bytes) highest = spike;
    }
  }
  return highest.bytes >= min_spike ? std::optional(highest) : std::nullopt;
}

Finding& add_spike(DiagnosisContext& context, evidence::OfCause evidence,
                   const HolderSpike& spike) {
  const Census& census = *spike.census;
  Finding& finding = context.add(std::move(evidence), spike.bytes, census.time, census.time);
  finding.on_gpu = is_mostly_on_gpu(*spike.holder);
  finding.census_spike = {.when = CensusTime::of(census),
                          .rise = census.rise,
                          .holder_line = spike.holder->line,
                          .job_line = census.holdings.line};
  return finding;
}

std::optional<PhaseSpike> find_transient(const DiagnosisContext& context,
                                         const std::string& phase) {
  auto spike = context.summary.peaks.spike_in(phase);
  if (spike) spike->height -= spike->kept;
  return spike && context.is_large(spike->height) ? spike : std::nullopt;
}

Finding& add_transient(DiagnosisContext& context, evidence::OfCause evidence,
                       const PhaseSpike& spike) {
  Finding& finding = context.add(std::move(evidence), spike.height, spike.time, spike.time);
  finding.confidence = Confidence::likely;
  return finding;
}

void demote_if_below_training(const DiagnosisContext& context, Finding& finding,
                              const std::string& phase) {
  const Peaks& peaks = context.summary.peaks;
  const auto spike = peaks.spike_in(phase);
  if (!spike || finding.on_gpu) return;
  // Prefer training's peak before the phase, since a later one may be a leak. A load has none if
  // it comes before any training.
  const Bytes training = spike->training_peak.value_or(peaks.training_peak.value_or(0));
  if (training <= spike->peak + (spike->peak / 20)) return;
  finding.severity = Severity::note;
  finding.below_training = {.peak = spike->peak, .training_peak = training};
}

}  // namespace lowtide
