#include "monitor/diagnose/context.h"

#include <algorithm>
#include <cmath>

namespace lowtide {
namespace {

/// In bytes per second. All regions of RAM share one limit, so their rates add up.
double rate_towards_limit(const Growths& growths, const Growth& growth) {
  const auto rate_of = [](const Growth& one) { return one.per_second(one.trend.rise); };
  double rate = 0;
  for (const auto* part : {&growths.trainer, &growths.workers, &growths.shared, &growths.other}) {
    if (*part && !growth.is_on_gpu()) rate += rate_of(**part);
  }
  return std::max(rate, rate_of(growth));
}

/// How far the job's floor can rise before its recurring peaks touch the limit.
std::optional<Bytes> room_for(const RunSummary& summary, const Growth& growth) {
  std::optional<Bytes> room;
  if (growth.is_on_gpu()) {
    for (const auto& [uuid, gpu] : summary.gpus) {
      if (gpu.job && gpu.total && gpu.used) room = sum_known(room, *gpu.total - *gpu.used);
    }
    return room;
  }
  if (!summary.last_sample) return std::nullopt;
  room = room_at(*summary.last_sample);
  if (!room) return std::nullopt;
  Bytes recent_peak = 0;
  const Seconds recently = growth.window.samples.back().time - (growth.window.duration() / 4);
  for (const CompactSample& sample : summary.by_time.samples()) {
    if (sample.time >= recently) recent_peak = std::max(recent_peak, sample.peak);
  }
  return *room + summary.last_sample->usage.total() - recent_peak;
}

std::optional<Forecast> forecast(const RunSummary& summary, const Growth& growth, double rate) {
  const auto room = room_for(summary, growth);
  if (!room || growth.max_further_rise.value_or(max_bytes) < static_cast<double>(*room)) {
    return std::nullopt;
  }
  const Seconds left = static_cast<double>(std::max<Bytes>(*room, 0)) / rate;
  const Seconds epoch_length = growth.trend.rate / growth.per_second(growth.trend.rise);
  return Forecast{.time_left = left,
                  .epochs_left = left / epoch_length,
                  .limit = summary.limit ? std::optional(summary.limit->bytes) : std::nullopt,
                  .throttles = summary.throttling_limit().has_value()};
}

/// Whether the job went on for a good while after the holder was last seen to grow, and rose no
/// further. Censuses alone cannot tell: none is taken unless memory rises.
bool stays_level(const RunSummary& summary, const std::optional<Window>& window,
                 const HolderGrowth& grown) {
  const auto samples = window ? window->samples : summary.by_epoch.samples();
  const auto from = std::ranges::lower_bound(samples, grown.peak->time, {}, &CompactSample::time);
  if (from == samples.end()) return false;
  const Seconds since = samples.back().time - grown.peak->time;
  const bool is_long_in_time = window && since >= (grown.peak->time - grown.first->time) / 3;
  // Epochs that fill a cache may take far longer than those that only read it.
  const bool is_long_in_epochs = samples.back().epoch - from->epoch >=
                                 std::max<std::int64_t>(3, grown.peak->epoch - grown.first->epoch);
  if (!is_long_in_time && !is_long_in_epochs) return false;
  const Bytes tolerance = std::max<Bytes>(grown.process_rise() / 3, 32 * MiB);
  return samples.back().usage.total() - from->usage.total() < tolerance;
}

}  // namespace

DiagnosisContext::DiagnosisContext(const RunSummary& run, const std::optional<Window>& judged)
    : summary(run), window(judged), growths(judged ? Growths::in(*judged) : Growths{}) {}

Finding& DiagnosisContext::add(evidence::OfCause evidence, Bytes bytes, Seconds from, Seconds to) {
  const bool matters = is_large(bytes) || summary.is_short_of_ram();
  const Cause cause = std::visit([](const auto& of) { return of.cause; }, evidence);
  return findings.emplace_back(Finding{.cause = cause,
                                       .severity = matters ? Severity::problem : Severity::note,
                                       .confidence = Confidence::confirmed,
                                       .bytes = bytes,
                                       .from = from,
                                       .to = to,
                                       .evidence = std::move(evidence),
                                       .ran_with_fix = summary.header.fix});
}

Finding& DiagnosisContext::add(evidence::OfCause evidence, Bytes bytes, const HolderGrowth& grown) {
  Finding& finding = add(std::move(evidence), bytes, grown.first->time, grown.peak->time);
  const bool has_levelled_off =
      !grown.is_ongoing || (!summary.is_short_of_ram() && stays_level(summary, window, grown));
  if (has_levelled_off || bytes < 96 * MiB) finding.severity = problem_if_short_of_memory();
  finding.census_growth = {.from = CensusTime::of(*grown.first),
                           .to = CensusTime::of(*grown.peak),
                           .has_levelled_off = has_levelled_off};
  return finding;
}

Finding& DiagnosisContext::claim(evidence::OfCause evidence, Growth& growth, double bytes,
                                 bool is_confirmed) {
  bytes = std::clamp(bytes, 0.0, growth.unclaimed);
  growth.unclaimed -= bytes;
  claims.emplace(findings.size(), growth);

  const double overall_rate = rate_towards_limit(growths, growth);
  GrowthShare share{.region = growth.region,
                    .is_spread = growth.is_spread,
                    .window = growth.window.bounds(),
                    .bytes = std::llround(bytes),
                    .rate = growth.rate_of(bytes),
                    .first_level = growth.metric(growth.window.samples.front()).value_or(0),
                    .last_level = growth.metric(growth.window.samples.back()).value_or(0),
                    .noise = growth.trend.noise,
                    .forecast = forecast(summary, growth, overall_rate)};
  if (bytes < 0.85 * growth.trend.rise) share.total_rate = growth.trend.rate;

  const double earlier = growth.window.earlier_rise(growth.metric, growth.trend.rate);
  const Bytes in_all = std::llround(bytes * (1 + (earlier / growth.trend.rise)));
  Finding& finding = add(std::move(evidence), in_all, share.window.from, share.window.to);
  finding.growth = share;
  finding.on_gpu = growth.is_on_gpu();
  finding.bytes_per_second = std::llround(growth.per_second(bytes));
  if (growth.window.by_epoch) finding.bytes_per_epoch = std::llround(share.rate);
  if (share.forecast) finding.time_to_limit = share.forecast->time_left;

  const Bytes min_problem = growth.may_be_drift && !is_confirmed
                                ? std::max(128 * MiB, share.last_level / 100 * 15)
                                : std::max(48 * MiB, share.last_level / 50);
  const bool threatens_limit = share.forecast &&
                               share.forecast->time_left < 10 * summary.duration() &&
                               growth.per_second(bytes) >= overall_rate / 4;
  finding.severity =
      share.bytes >= min_problem || threatens_limit ? Severity::problem : Severity::note;
  if (!is_confirmed) finding.confidence = Confidence::likely;
  return finding;
}

bool DiagnosisContext::is_large(Bytes bytes) const {
  const Bytes job =
      std::max(summary.peak ? summary.peak->bytes : 0, summary.gpu.peak().value_or(0));
  return bytes >= std::max(64 * MiB, job / 20);
}

Severity DiagnosisContext::problem_if_short_of_memory() const {
  return summary.is_short_of_ram() ? Severity::problem : Severity::note;
}

bool DiagnosisContext::has(Cause cause) const {
  return std::ranges::find(findings, cause, &Finding::cause) != findings.end();
}

bool DiagnosisContext::has_named(const Holder& holder) const {
  return holder.path &&
         std::ranges::find(findings, holder.path, &Finding::holder) != findings.end();
}

std::vector<HolderGrowth> DiagnosisContext::growing_holders(const std::optional<Growth>& growth,
                                                            const HolderMetric& metric) const {
  const auto& trainers = summary.censuses.of_trainers();
  if (!growth) return find_growing_holders(trainers, metric);
  auto found = find_growing_holders(trainers, metric, growth->window.samples.front().time);
  std::erase_if(found, [](const HolderGrowth& grown) { return !grown.is_ongoing; });
  return found;
}

void set_holder(Finding& finding, const Holder& holder, const Census& census) {
  finding.holder = holder.path;
  finding.location = holder.addition ? holder.addition->line : holder.line;
  finding.rank = census.rank;
  finding.seen = {holder, CensusTime::of(census)};
}

void set_holder(Finding& finding, const HolderGrowth& grown) {
  set_holder(finding, *grown.holder, *grown.peak);
}

}  // namespace lowtide
