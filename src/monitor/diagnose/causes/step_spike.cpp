#include <algorithm>
#include <utility>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/summary/outcome.h"

// The detector of a peak in RAM that a rare large input causes.
namespace lowtide {
namespace {

constexpr double min_ratio = 2.5;  // the tail of ordinary variable lengths stays below it
constexpr double min_fatal_ratio = 1.5;
constexpr std::int64_t warm_up_batches = 16;

/// The highest total from `from` to `to`, of the timeline's points that `counts` accepts.
std::optional<Bytes> peak_between(const RunSummary& summary, Seconds from, Seconds to,
                                  const auto& counts) {
  const auto& points = summary.timeline.points();
  std::optional<Bytes> peak;
  for (auto point = std::ranges::lower_bound(points, from, {}, &Timeline::Point::time);
       point != points.end() && point->time - point->length <= to; ++point) {
    const std::string& phase = summary.timeline.phase_names()[point->peak_phase];
    // A job that only infers spends its whole run in what looks like a validation.
    const bool is_work =
        !interrupts_training(phase) || (phase == "validation" && !summary.trains());
    if (is_work && counts(*point)) peak = max_known(peak, point->peak);
  }
  return peak;
}

bool is_any(const Timeline::Point& /*point*/) {
  return true;
}

Seconds end_of(const SeenInput& seen, const RunSummary& summary) {
  return seen.to.value_or(summary.duration());
}

/// What the loader workers have gained by the end of `seen`. The pages that they copy show only in
/// a page scan, and the first scan may fall in this step, however long ago they were copied.
Bytes gained_by_workers(const SeenInput& seen, const RunSummary& summary) {
  if (!seen.to) return 0;
  const auto& points = summary.timeline.points();
  const auto first = std::ranges::lower_bound(points, seen.from, {}, &Timeline::Point::time);
  const auto after = std::ranges::lower_bound(points, *seen.to, {}, &Timeline::Point::time);
  if (first == points.begin() || after == points.end()) return 0;
  return std::max<Bytes>(after->usage.workers - std::prev(first)->usage.workers, 0);
}

/// What the steps around `seen` peak at, leaving out the `spikes`.
std::optional<Bytes> usual_peak(const SeenInput& seen, const std::vector<const SeenInput*>& spikes,
                                const RunSummary& summary) {
  const auto is_usual = [&](const Timeline::Point& point) {
    return std::ranges::none_of(spikes, [&](const SeenInput* spike) {
      return point.time >= spike->from && point.time - point.length <= end_of(*spike, summary);
    });
  };
  const Seconds start = std::min(summary.start_up_end, seen.from);
  const Seconds reach = std::max((seen.from - start) / 2, 1.0);
  const auto before =
      peak_between(summary, std::max(seen.from - reach, start), seen.from, is_usual);
  if (before && seen.input.batch > warm_up_batches)
    return *before + gained_by_workers(seen, summary);
  // Gradients and the optimizer's state appear in the first steps, and stay.
  const Seconds end = end_of(seen, summary);
  const Seconds later = std::max(2 * (end - seen.from), 1.0);
  // The kernel's high-water mark may tell of the spike's own peak only some steps later, so
  // the first reading of that height does not count as a usual step's.
  const Bytes own = peak_between(summary, seen.from, end + later, is_any).value_or(max_bytes);
  std::size_t highest = 0;
  const auto after = peak_between(summary, end, end + later, [&](const Timeline::Point& point) {
    return is_usual(point) && (point.peak < own || ++highest > 1);
  });
  if (before || after) return max_known(before, after);
  const auto& points = summary.timeline.points();
  const auto first = std::ranges::lower_bound(points, seen.from, {}, &Timeline::Point::time);
  return first == points.begin() ? std::nullopt : std::optional(std::prev(first)->peak);
}

/// The size of the allocation in RAM whose failure ended the process; 0 if its error does not say.
std::optional<Bytes> refused_allocation(const RunSummary& summary, Pid pid) {
  for (const ProbeMessage& message : summary.ending_records.failures) {
    if (message.pid != pid || !message.failure || is_gpu_oom(&message)) continue;
    if (is_refused_allocation(&message)) return refused_size(*message.failure).value_or(0);
  }
  return std::nullopt;
}

bool ran_out_in(const SeenInput& seen, const RunSummary& summary) {
  const bool failed_near_limit = summary.is_short_of_ram() &&
                                 summary.ending.outcome != Outcome::running &&
                                 has_failed(summary.ending);
  return !seen.to &&
         (summary.ran_out_of_ram() || failed_near_limit || refused_allocation(summary, seen.pid));
}

}  // namespace

void find_step_spike(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  std::vector<const SeenInput*> spikes;
  for (const SeenInput& seen : summary.large_inputs.all()) {
    // Until its step is over, it may be the first of many such inputs.
    const bool is_known = seen.to || summary.ending.outcome != Outcome::running;
    if (is_known && seen.ratio() >= (ran_out_in(seen, summary) ? min_fatal_ratio : min_ratio)) {
      spikes.push_back(&seen);
    }
  }

  const SeenInput* worst = nullptr;
  evidence::StepSpike found;
  std::int64_t count = 0;
  for (const SeenInput* seen : spikes) {
    const auto peak = peak_between(summary, seen->from, end_of(*seen, summary), is_any);
    const auto usual = usual_peak(*seen, spikes, summary);
    if (!peak || !usual) continue;
    const evidence::StepSpike spike{
        .input = seen->input,
        .peak = *peak,
        .usual_peak = *usual,
        .refused = seen->to ? std::nullopt : refused_allocation(summary, seen->pid),
        .was_fatal = ran_out_in(*seen, summary)};
    const bool stands_out = context.is_large(spike.excess()) && spike.excess() >= *usual / 8;
    // A job that a leak has brought to its limit dies of the first input that is a little larger.
    const bool is_to_blame = spike.was_fatal && (spike.refused || seen->ratio() >= min_ratio ||
                                                 spike.excess() >= *usual / 20);
    if (!stands_out && !is_to_blame) continue;
    ++count;
    if (std::pair(spike.was_fatal, spike.excess()) >= std::pair(found.was_fatal, found.excess())) {
      worst = seen;
      found = spike;
    }
  }
  if (worst == nullptr) return;

  found.count = count;
  Finding& finding = context.add(found, found.excess(), worst->from, end_of(*worst, summary));
  if (found.was_fatal) finding.severity = Severity::problem;
  finding.location = worst->input.line;
  finding.rank = worst->rank;
}

}  // namespace lowtide
