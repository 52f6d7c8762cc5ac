#include "monitor/diagnose/spike.h"

#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr Bytes least_spike = 48 * MiB;

Spike spike_in(const DiagnosisContext& context, const CensusHistory& history, const Census& census,
               const Share& share) {
  Spike spike{.census = &census};
  Bytes largest = 0;
  for (const Holder& holder : census.holdings.holders) {
    const Bytes bytes = context.has_named(holder) ? 0 : share(holder, history, census);
    if (bytes <= 0) continue;
    spike.bytes = std::min(spike.bytes + bytes, max_bytes);
    if (bytes > largest) spike.holder = &holder;
    largest = std::max(largest, bytes);
  }
  // Some of it may lie in heap that was free, but a mapped file raises nothing at all.
  if (census.rise < spike.bytes / 2) spike.bytes = census.rise;
  return spike;
}

}  // namespace

std::optional<Spike> find_spike(const DiagnosisContext& context, std::string_view moment,
                                const Share& share) {
  Spike highest;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.passing) {
      if (census.holdings.moment != moment) continue;
      const Spike spike = spike_in(context, history, census, share);
      if (spike.bytes > highest.bytes) highest = spike;
    }
  }
  return highest.bytes >= least_spike ? std::optional(highest) : std::nullopt;
}

Finding& add_spike(DiagnosisContext& context, std::string cause, const Spike& spike) {
  const Census& census = *spike.census;
  Finding& finding = context.add(std::move(cause), spike.bytes, census.time, census.time);
  finding.on_gpu = is_mostly_on_gpu(*spike.holder);
  finding.evidence.push_back(
      fmt::format("At a census {}, the process was {} above its level before.", when_of(census),
                  format_size(census.rise)));
  if (spike.holder->line) {
    finding.evidence.push_back(fmt::format("The variable is set at `{}`.", *spike.holder->line));
  } else if (census.holdings.line) {
    finding.evidence.push_back(fmt::format("The job was at `{}`.", *census.holdings.line));
  }
  return finding;
}

void weigh_against_training(const DiagnosisContext& context, Finding& finding,
                            const std::string& phase) {
  const Peaks& peaks = context.summary.peaks;
  const auto excursion = peaks.excursion(phase);
  if (!excursion || finding.on_gpu) return;
  // A load may come before any training. Otherwise what training takes later may be a leak.
  const auto training = excursion->training_peak ? excursion->training_peak : peaks.training_peak;
  if (training.value_or(0) <= excursion->peak + (excursion->peak / 20)) return;
  finding.severity = Severity::note;
  finding.evidence.push_back(fmt::format("It peaks at {}, below the {} of training itself.",
                                         format_size(excursion->peak),
                                         format_size(training.value_or(0))));
}

std::optional<Excursion> find_transient(const DiagnosisContext& context, const std::string& phase) {
  auto excursion = context.summary.peaks.excursion(phase);
  if (excursion) excursion->height -= excursion->kept;
  return excursion && context.is_large(excursion->height) ? excursion : std::nullopt;
}

Finding& add_transient(DiagnosisContext& context, const std::string& phase,
                       const Excursion& excursion) {
  Finding& finding =
      context.add(phase + "-spike", excursion.height, excursion.time, excursion.time);
  finding.confidence = Confidence::likely;
  finding.summary = fmt::format("Memory rises by {} inside a {}, and falls again.",
                                format_size(excursion.height), phase);
  finding.evidence.push_back(fmt::format("It peaks at {}.", format_size(excursion.peak)));
  return finding;
}

}  // namespace lowtide
