#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>

#include "monitor/diagnose/causes/causes.h"

// The detector of work and results that pile up because a producer outruns its consumer.
namespace lowtide {
namespace {

constexpr std::int64_t min_waiting = 3;         // one in use and one ready is double buffering
constexpr std::int64_t many_waiting = 12;       // more than a job keeps in flight on purpose
constexpr std::int64_t very_many_waiting = 32;  // more than a pool of spare buffers has
constexpr int many_rises = 3;
constexpr Seconds late_share_of_run = 0.6;

/// One queue in one census. Threads that run the same function share a path, and add up.
struct Reading {
  HolderRef largest;
  const QueueState* state = nullptr;  // of `largest`
  std::int64_t waiting = 0;
  Bytes bytes = 0;
  Bytes shared = 0;
};

/// One queue of one process, from its first census up to the one in which it was longest.
struct QueueHistory {
  std::vector<Reading> readings;
  bool was_empty_before = false;  // an earlier census did not list it
  Bytes unseen_rise = 0;          // of the job, if it went on climbing after its last census

  [[nodiscard]] const Reading& peak() const { return readings.back(); }
  [[nodiscard]] const QueueState& state() const { return *peak().state; }

  [[nodiscard]] int rises() const {
    int count = (was_empty_before ? 1 : 0) + (unseen_rise > 0 ? 1 : 0);
    for (std::size_t at = 1; at < readings.size(); ++at) {
      count += readings[at].waiting > readings[at - 1].waiting ? 1 : 0;
    }
    return count;
  }
};

/// How far the job went on climbing after a census, with no real fall between.
Bytes rise_after(const Reading& reading, const RunSummary& summary) {
  const Seconds time = reading.largest.census->time;
  const auto& points = summary.timeline.points();
  auto point = std::ranges::lower_bound(points, time, {}, &Timeline::Point::time);
  if (point == points.end() || point == points.begin() || point->length <= 0) return 0;
  const auto step = static_cast<double>(point->usage.total() - std::prev(point)->usage.total());
  const Bytes interpolated =
      point->usage.total() - static_cast<Bytes>(step * (point->time - time) / point->length);
  // A quick climb may be over well before the next sample. The census's own level shows that, but
  // it may include GPU memory, so the sample bounds it.
  const Bytes measured = std::min(reading.largest.census->level, point->usage.total());
  const Bytes at_census = std::max(interpolated, measured);
  Bytes highest = at_census;
  for (; point != points.end() && point->usage.total() >= highest - (reading.bytes / 10); ++point) {
    highest = std::max(highest, point->usage.total());
  }
  return highest - at_census;
}

std::vector<HolderRef> holders_by_time(const RunSummary& summary) {
  std::vector<HolderRef> seen;
  for (const auto& [pid, history] : summary.censuses.of_trainers()) {
    std::set<Seconds> times;  // a census may be in two of the lists
    for (const auto* censuses : {&history.at_steps, &history.in_phases, &history.at_peaks}) {
      for (const Census& census : *censuses) {
        if (!times.insert(census.time).second) continue;
        for (const Holder& holder : census.holdings.holders) {
          seen.push_back({&holder, &census, &history});
        }
      }
    }
  }
  std::ranges::sort(seen, {},
                    [](const HolderRef& ref) { return std::pair(ref.census->time, ref.holder); });
  return seen;
}

std::vector<QueueHistory> queues_in(const RunSummary& summary) {
  std::map<Pid, Seconds> first_census;
  std::map<Pid, Seconds> last_census;
  std::map<std::pair<Pid, std::optional<std::string>>, QueueHistory> queues;
  for (const HolderRef& ref : holders_by_time(summary)) {
    const Seconds first = first_census.try_emplace(ref.census->pid, ref.census->time).first->second;
    last_census[ref.census->pid] = ref.census->time;
    const auto& state = ref.holder->queue;
    if (!state) continue;
    QueueHistory& queue = queues[{ref.census->pid, ref.holder->path}];
    if (queue.readings.empty()) queue.was_empty_before = first < ref.census->time;
    if (queue.readings.empty() || queue.peak().largest.census != ref.census) {
      queue.readings.push_back({ref, &*state});
    }
    Reading& reading = queue.readings.back();
    reading.waiting = std::min(reading.waiting + state->waiting, max_bytes);
    reading.bytes = std::min(reading.bytes + total_bytes(*ref.holder), max_bytes);
    reading.shared = std::min(reading.shared + ref.holder->shared, max_bytes);
  }
  std::vector<QueueHistory> found;
  for (auto& [key, queue] : queues) {
    const auto longest = std::ranges::max_element(queue.readings, {}, &Reading::waiting);
    queue.readings.erase(std::next(longest), queue.readings.end());
    const Bytes rise = rise_after(queue.peak(), summary);
    const bool is_last = queue.peak().largest.census->time >= last_census[key.first];
    if (is_last && rise >= std::max(queue.peak().bytes / 4, 16 * MiB)) queue.unseen_rise = rise;
    found.push_back(std::move(queue));
  }
  std::ranges::sort(found, {}, [](const QueueHistory& queue) {
    return std::tuple(!queue.peak().largest.holder->path, -queue.peak().bytes);
  });
  return found;
}

/// Whether the queue was still getting longer late in the job's work.
bool grows_late(const QueueHistory& queue, const RunSummary& summary) {
  const Seconds start = queue.readings.front().largest.census->time;
  const Seconds end = std::max(summary.last_step.value_or(summary.end_of_work()), start);
  return queue.rises() >= 2 &&
         queue.peak().largest.census->time - start >= late_share_of_run * (end - start);
}

/// Whether the queue was longer at every census, and then met no bound. A queue at its bound keeps
/// the memory level, and so gets no further census; only the job's total shows that.
bool never_meets_a_bound(const QueueHistory& queue, const RunSummary& summary) {
  const Reading& peak = queue.peak();
  const auto pause =
      std::ranges::adjacent_find(queue.readings, std::greater_equal{}, &Reading::waiting);
  if (pause != queue.readings.end() || queue.rises() < many_rises || peak.waiting < many_waiting) {
    return false;
  }
  const Seconds top = peak.largest.census->time;
  const Seconds later = top + (top - queue.readings.front().largest.census->time);
  const auto samples = summary.by_time.samples();
  const auto at_top = std::ranges::lower_bound(samples, top, {}, &CompactSample::time);
  const auto after = std::ranges::lower_bound(samples, later, {}, &CompactSample::time);
  if (after == samples.end() || later >= summary.end_of_work()) return true;
  return std::abs(after->usage.total() - at_top->usage.total()) > peak.bytes / 3;
}

/// A queue that is full from the start, or that the producer keeps short, is meant to be so.
bool piles_up(const QueueHistory& queue, const RunSummary& summary) {
  const QueueState& state = queue.state();
  const std::int64_t waiting = queue.peak().waiting;
  if (waiting < min_waiting) return false;
  if (grows_late(queue, summary) || never_meets_a_bound(queue, summary)) return true;
  if (state.is_throttled) return summary.is_short_of_ram() && waiting >= many_waiting;
  if (state.kind == "threads") return queue.rises() >= 2 && waiting >= many_waiting;
  const bool has_only_work = state.kind.starts_with("executor") || state.kind.starts_with("pool");
  if (queue.rises() >= many_rises || (has_only_work && summary.is_short_of_ram())) return true;
  const bool is_filling = has_only_work || queue.rises() >= 2 || queue.unseen_rise > 0;
  return waiting >= (is_filling ? many_waiting : very_many_waiting);
}

/// The queue's largest size. A census seldom comes at that moment, so a share of the job's later
/// climb counts too.
Bytes estimate_peak(const QueueHistory& queue, const RunSummary& summary) {
  Bytes most = queue.peak().bytes + std::min(queue.unseen_rise, 3 * queue.peak().bytes);
  for (const Reading& reading : queue.readings) {
    most = std::max(most, reading.bytes + std::min(rise_after(reading, summary), reading.bytes));
  }
  return most;
}

/// The growth that the queue's items are part of. What waits in a queue between processes may lie
/// in shared memory or in the producer, where this process's census does not see it.
std::optional<Growth>& growth_with(const QueueHistory& queue, Growths& growths) {
  const Reading& peak = queue.peak();
  if (peak.shared > peak.bytes / 2) return growths.shared;
  if (is_mostly_on_gpu(*peak.largest.holder)) return growths.gpu_allocated;
  const bool is_elsewhere = queue.state().kind == "process_queue" && peak.bytes < 16 * MiB;
  if (is_elsewhere && growths.shared) return growths.shared;
  const bool is_in_other = is_elsewhere || peak.largest.census->role == Role::other;
  return is_in_other && growths.other ? growths.other : growths.trainer;
}

Finding* add_finding(DiagnosisContext& context, const QueueHistory& queue) {
  const RunSummary& summary = context.summary;
  const Reading& peak = queue.peak();
  const QueueState& state = queue.state();
  if (!state.capacity && !piles_up(queue, summary)) return nullptr;

  auto& growth = growth_with(queue, context.growths);
  const bool is_unseen = state.kind == "process_queue" && peak.bytes < 16 * MiB;
  const Bytes bytes = is_unseen ? 0 : estimate_peak(queue, summary);
  evidence::Backlog backlog{.queue = state, .held = is_unseen ? 0 : peak.bytes};
  backlog.queue.waiting = peak.waiting;
  const bool has_drained = state.kind.ends_with("map") && summary.ending.exit_code == 0;
  if (growth && !state.capacity && !has_drained && grows_late(queue, summary)) {
    const auto own = static_cast<double>(bytes);
    const double share = is_unseen || own >= growth->unclaimed / 2 ? growth->unclaimed : own;
    if (share < 16.0 * MiB) return nullptr;
    return &context.claim(backlog, *growth, share, !is_unseen);
  }
  if (!context.is_large(bytes)) return nullptr;
  // A queue that drains or is bounded gets no forecast, and no other detector may claim its bytes.
  if (growth) growth->unclaimed = std::max(growth->unclaimed - static_cast<double>(bytes), 0.0);
  Finding& finding = context.add(backlog, bytes, queue.readings.front().largest.census->time,
                                 peak.largest.census->time);
  if (state.capacity) finding.severity = context.problem_if_short_of_memory();
  finding.on_gpu = is_mostly_on_gpu(*peak.largest.holder);
  return &finding;
}

}  // namespace

void find_backlog(DiagnosisContext& context) {
  for (const QueueHistory& queue : queues_in(context.summary)) {
    const HolderRef& seen = queue.peak().largest;
    // Both ends of a queue between processes see the same items.
    const bool is_other_end = queue.state().kind == "process_queue" && context.has(Cause::backlog);
    // A queue's nearest name may differ from one census to the next, but its producer does not.
    const auto& line = queue.state().line;
    const bool is_renamed =
        line && std::ranges::count(context.findings, line, &Finding::location) > 0;
    if (context.has_named(*seen.holder) || is_other_end || is_renamed) continue;
    if (Finding* finding = add_finding(context, queue)) {
      set_holder(*finding, *seen.holder, *seen.census);
      if (queue.state().line) finding->location = queue.state().line;
    }
  }
}

}  // namespace lowtide
