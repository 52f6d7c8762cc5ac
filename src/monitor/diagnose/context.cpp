#include "monitor/diagnose/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "monitor/diagnose/wording.h"

namespace lowtide {

DiagnosisContext::DiagnosisContext(const RunSummary& of, const std::optional<Window>& judged)
    : summary(of), window(judged), growths(judged ? Growths::in(*judged) : Growths{}) {}

Finding& DiagnosisContext::claim(Growth& growth, double bytes, std::string cause, bool certain) {
  bytes = std::clamp(bytes, 0.0, growth.unclaimed);
  growth.unclaimed -= bytes;
  const bool may_be_drift = growth.may_be_drift && !certain;
  const auto& rows = growth.window.rows;
  Finding finding{.cause = std::move(cause),
                  .confidence = certain ? Confidence::confirmed : Confidence::likely,
                  .bytes = std::llround(bytes),
                  .bytes_per_second = std::llround(growth.per_second(bytes)),
                  .on_gpu = growth.on_gpu,
                  .from = rows.front().time,
                  .to = rows.back().time,
                  .summary = fmt::format("Memory grows {}, in {}.",
                                         growth.pace_of(growth.rate_of(bytes)), growth.where)};
  if (growth.window.by_epoch) finding.bytes_per_epoch = std::llround(growth.rate_of(bytes));
  forecast(growth, finding);

  const Bytes level = growth.measure(rows.back()).value_or(0);
  const bool large = may_be_drift ? finding.bytes >= std::max(128 * MiB, level / 100 * 15)
                                  : finding.bytes >= std::max(48 * MiB, level / 50);
  const bool threatens = finding.time_to_limit &&
                         *finding.time_to_limit < 10 * summary.duration() &&
                         growth.per_second(bytes) >= pace_towards_limit(growth) / 4;
  finding.severity = large || threatens ? Severity::problem : Severity::note;
  finding.evidence.push_back(fmt::format("It went from {} to {} over {}, with noise of {}.",
                                         format_size(growth.measure(rows.front()).value_or(0)),
                                         format_size(level), growth.window.describe(),
                                         size_of(growth.trend.noise)));
  if (bytes < 0.85 * growth.trend.rise) {
    finding.evidence.back() +=
        fmt::format(" That is {} in all.", growth.pace_of(growth.trend.rate));
  }
  claims_.emplace(findings.size(), growth);
  return findings.emplace_back(std::move(finding));
}

const Growth* DiagnosisContext::growth_behind(std::size_t index) const {
  return claims_.contains(index) ? &claims_.at(index) : nullptr;
}

/// All growth in RAM eats into the same room.
double DiagnosisContext::pace_towards_limit(const Growth& growth) const {
  const auto pace_of = [](const Growth& one) { return one.per_second(one.trend.rise); };
  double pace = 0;
  for (const auto* part : {&growths.trainer, &growths.workers, &growths.shared, &growths.other}) {
    if (*part && !growth.on_gpu) pace += pace_of(**part);
  }
  return std::max(pace, pace_of(growth));
}

/// How far the job's floor can rise before its recurring peaks touch the limit.
std::optional<Bytes> DiagnosisContext::room_for(const Growth& growth) const {
  std::optional<Bytes> room;
  if (growth.on_gpu) {
    for (const auto& [uuid, device] : summary.gpus) {
      if (device.job && device.total && device.used)
        room = plus(room, *device.total - *device.used);
    }
    return room;
  }
  if (summary.last) room = room_at(*summary.last);
  if (!room || !summary.last) return std::nullopt;
  Bytes recent_peak = 0;
  const Seconds recently = growth.window.rows.back().time - (growth.window.duration() / 4);
  for (const auto& row : summary.by_time.rows()) {
    if (row.time >= recently) recent_peak = std::max(recent_peak, row.peak);
  }
  return *room + summary.last->usage.total() - recent_peak;
}

void DiagnosisContext::forecast(const Growth& growth, Finding& finding) const {
  const auto room = room_for(growth);
  if (!room || growth.most_to_come.value_or(max_bytes) < static_cast<double>(*room)) return;
  const Seconds left = static_cast<double>(std::max<Bytes>(*room, 0)) / pace_towards_limit(growth);
  finding.time_to_limit = left;
  std::string limit =
      summary.limit ? fmt::format("the {} limit", format_size(summary.limit->bytes)) : "the limit";
  if (growth.on_gpu) limit = "the card's size";
  const Seconds per_epoch = growth.trend.rate / growth.per_second(growth.trend.rise);
  const auto epochs =
      growth.window.by_epoch ? fmt::format(" ({:.0f} more epochs)", left / per_epoch) : "";
  finding.summary +=
      fmt::format(" The job would reach {} in about {}{}.", limit, format_duration(left), epochs);
}

Finding& DiagnosisContext::add(std::string cause, Bytes bytes, Seconds from, Seconds to) {
  const bool matters = is_large(bytes) || summary.is_short_of_memory();
  return findings.emplace_back(Finding{.cause = std::move(cause),
                                       .severity = matters ? Severity::problem : Severity::note,
                                       .confidence = Confidence::confirmed,
                                       .bytes = bytes,
                                       .from = from,
                                       .to = to});
}

Finding& DiagnosisContext::add(std::string cause, Bytes bytes, const HolderGrowth& gain) {
  Finding& finding = add(std::move(cause), bytes, gain.first->time, gain.top->time);
  const Seconds training = summary.last_step.value_or(summary.duration()) - summary.start_up_end;
  const bool goes_on = gain.lasts && bytes >= 96 * MiB &&
                       (!window || gain.top->time - summary.start_up_end >= 0.75 * training);
  if (!goes_on && !summary.is_short_of_memory()) finding.severity = Severity::note;
  const bool was_cut_off = gain.lasts && summary.is_short_of_memory();
  finding.summary = fmt::format("Memory grew by {}{}.", format_size(bytes),
                                goes_on || was_cut_off ? "" : ", and then no further");
  finding.evidence.push_back(fmt::format("That was between a census {} and one {}.",
                                         when_of(*gain.first), when_of(*gain.top)));
  return finding;
}

bool DiagnosisContext::is_large(Bytes bytes) const {
  const Bytes job = std::max(summary.peak ? summary.peak->bytes : 0, summary.gpu_peak.value_or(0));
  return bytes >= std::max(64 * MiB, job / 20);
}

bool DiagnosisContext::has(std::string_view cause) const {
  return std::ranges::find(findings, cause, &Finding::cause) != findings.end();
}

bool DiagnosisContext::has_named(const Holder& holder) const {
  return holder.path &&
         std::ranges::find(findings, holder.path, &Finding::holder) != findings.end();
}

std::vector<HolderGrowth> DiagnosisContext::gains(const std::optional<Growth>& growth,
                                                  Figure figure) const {
  const auto& trainers = summary.censuses.of_trainers();
  if (!growth) return find_gains(trainers, figure);
  auto found = find_gains(trainers, figure, growth->window.rows.front().time);
  std::erase_if(found, [](const HolderGrowth& gain) { return !gain.lasts; });
  return found;
}

void tell(Finding& finding, std::string_view sentence) {
  finding.summary += fmt::format("{}{}", finding.summary.empty() ? "" : " ", sentence);
}

void blame(Finding& finding, const Holder& holder, const Census& census, std::string_view deed) {
  finding.holder = holder.path;
  finding.rank = census.rank;
  tell(finding, fmt::format("{} {}.", introduce(holder), deed));
}

}  // namespace lowtide
