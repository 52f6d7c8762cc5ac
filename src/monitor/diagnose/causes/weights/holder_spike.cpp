#include "monitor/diagnose/causes/weights/holder_spike.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace lowtide {
namespace {

constexpr Bytes min_holder_spike = 48 * MiB;

/// A copy may be seen under a library's name in one census, and under the user's in the next.
bool is_covered(const DiagnosisContext& context, const Holder& holder) {
  const auto& line = origin_of(holder).line;
  return context.has_named(holder) ||
         (line && std::ranges::any_of(context.findings, [&](const Finding& finding) {
            const auto* save = std::get_if<evidence::SaveCopy>(&finding.evidence);
            const auto is_at_line = [&](const evidence::SpikePart& part) {
              return origin_of(part.holder).line == line;
            };
            return finding.location == line ||
                   (save != nullptr && std::ranges::any_of(save->parts, is_at_line));
          }));
}

HolderSpike holder_spike_in(const DiagnosisContext& context, const CensusHistory& history,
                            const Census& census, const SpikeShare& share) {
  HolderSpike spike{.history = &history, .census = &census};
  for (const Holder& holder : census.holdings.holders) {
    const Bytes bytes = is_covered(context, holder) ? 0 : share(holder, history, census);
    if (bytes <= 0) continue;
    spike.bytes = std::min(spike.bytes + bytes, max_bytes);
    // One statement can fill several holders, such as a pipeline's components.
    const auto same = std::ranges::find_if(spike.parts, [&](const evidence::SpikePart& part) {
      return origin_of(holder).line && origin_of(part.holder).line == origin_of(holder).line;
    });
    if (same == spike.parts.end()) {
      spike.parts.push_back({holder, bytes});
    } else {
      same->bytes = std::min(same->bytes + bytes, max_bytes);
    }
  }
  std::ranges::sort(spike.parts, std::greater{}, &evidence::SpikePart::bytes);
  // The process may grow somewhat less than its holders, by reusing free heap. If it grew far
  // less, the holders cost nothing. With no step before it, a census at a peak has no `rise`.
  const bool has_rise = history.step_before(census) != nullptr || census.holdings.moment != "peak";
  if (has_rise && census.rise < spike.bytes / 2) spike.bytes = census.rise;
  return spike;
}

std::optional<HolderSpike> largest_spike(
    const DiagnosisContext& context,
    const std::function<HolderSpike(const CensusHistory&, const Census&)>& spike_in) {
  HolderSpike largest;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const auto* censuses : {&history.in_phases, &history.at_peaks}) {
      for (const Census& census : *censuses) {
        // A census at a peak may come in the midst of a statement, so it must see clearly more.
        const Bytes margin = censuses == &history.at_peaks ? largest.bytes / 8 : 0;
        HolderSpike spike = spike_in(history, census);
        if (spike.bytes > largest.bytes + margin) largest = std::move(spike);
      }
    }
  }
  return largest.bytes >= min_holder_spike ? std::optional(largest) : std::nullopt;
}

}  // namespace

std::optional<HolderSpike> find_holder_spike(const DiagnosisContext& context,
                                             const SpikeShare& share) {
  return largest_spike(context, [&](const CensusHistory& history, const Census& census) {
    return holder_spike_in(context, history, census, share);
  });
}

std::optional<HolderSpike> find_unfinished_spike(
    const DiagnosisContext& context,
    const std::function<bool(const CopyOrigin&, const CensusHistory&, const Census&)>& is_wanted) {
  return largest_spike(context, [&](const CensusHistory& history, const Census& census) {
    const Holder holder{.origin = census.holdings.origin};
    if (!holder.origin || is_covered(context, holder) ||
        !is_wanted(*holder.origin, history, census)) {
      return HolderSpike{};
    }
    return HolderSpike{&history, &census, {{holder, census.rise}}, census.rise};
  });
}

Finding& add_holder_spike(DiagnosisContext& context, evidence::OfCause evidence,
                          const HolderSpike& spike) {
  const Census& census = *spike.census;
  Finding& finding = context.add(std::move(evidence), spike.bytes, census.time, census.time);
  finding.on_gpu = is_mostly_on_gpu(spike.holder());
  set_copy_holder(finding, spike.holder(), census);
  if (!finding.location && census.holdings.origin) finding.location = census.holdings.origin->line;
  if (!finding.location) finding.location = census.holdings.line;
  return finding;
}

void set_copy_holder(Finding& finding, const Holder& holder, const Census& census) {
  set_holder(finding, holder, census);
  const CopyOrigin& origin = origin_of(holder);
  if (origin.line) finding.location = origin.line;
  if (origin.variable) finding.holder = origin.variable;
}

void add_transient(DiagnosisContext& context, Cause cause, const std::string& phase) {
  const auto spike = context.summary.peaks.spike_in(phase);
  if (!spike || !context.is_large(spike->height - spike->kept)) return;
  Finding& finding = context.add(evidence::Transient{cause, spike->peak},
                                 spike->height - spike->kept, spike->time, spike->time);
  finding.confidence = Confidence::likely;
  finding.location = spike->line;
  demote_if_below_training(context, finding, phase);
}

void demote_if_below_training(const DiagnosisContext& context, Finding& finding,
                              const std::string& phase, Bytes level) {
  const Peaks& peaks = context.summary.peaks;
  const auto spike = peaks.spike_in(phase);
  if (!spike || finding.on_gpu || !context.summary.trains()) return;
  // Prefer training's peak before the phase, since a later one may be a leak. A load has none if
  // it comes before any training.
  const Bytes training = spike->training_peak.value_or(peaks.training_peak.value_or(0));
  const Bytes peak = std::max(spike->peak, level);
  if (training <= peak + (peak / 20)) return;
  finding.severity = Severity::note;
  finding.below_training = {.peak = peak, .training_peak = training};
}

const CopyOrigin& origin_of(const Holder& holder) {
  static const CopyOrigin unknown;
  return holder.origin ? *holder.origin : unknown;
}

bool was_taken_in(const Census& census, std::string_view phase) {
  const std::string& moment = census.holdings.moment;
  return moment == phase || (!interrupts_training(moment) && census.phase == phase);
}

Bytes new_like_weights(const Holder& holder, const CensusHistory& history, const Census& census) {
  const Census* before = holder.path ? history.step_before(census) : nullptr;
  return holder.like_weights - value_in(before, holder, &Holder::like_weights);
}

bool is_named_as_average(const Holder& holder) {
  // Splits "trainer.ema_model" and "AveragedModel" into lower-case words between spaces.
  std::string words = " ";
  bool was_lower = false;
  for (const char letter : holder.path.value_or("") + ' ' + holder.kind.value_or("")) {
    const auto code = static_cast<unsigned char>(letter);
    if (was_lower && std::isupper(code) != 0) words += ' ';
    was_lower = std::islower(code) != 0;
    words += std::isalpha(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  words += ' ';
  return std::ranges::any_of(
      std::array{" ema ", " emamodel", " swa ", " shadow", " averag", " avg "},
      [&](const char* word) { return words.find(word) != std::string::npos; });
}

bool has_average(const HolderSpike& spike) {
  const Census* step = spike.history->step_before(*spike.census);
  return step != nullptr && std::ranges::any_of(step->holdings.holders, [&](const Holder& holder) {
           return is_named_as_average(holder) &&
                  total_bytes(holder) > spike.parts.front().bytes / 4;
         });
}

}  // namespace lowtide
