#include "monitor/policy/census_planner.h"

#include <algorithm>

#include "monitor/summary/activity.h"
#include "monitor/summary/censuses.h"

namespace lowtide {
namespace {

// The least growth between two censuses.
constexpr Bytes min_increment = 16 * MiB;
constexpr Bytes min_phase_increment = 24 * MiB;
constexpr Bytes min_worker_increment = 6 * MiB;

constexpr Bytes min_rise_to_explain = min_increment / 2;
constexpr Bytes min_peak_rise = 96 * MiB;      // above the level at steps
constexpr Bytes min_stepless_size = 64 * MiB;  // of a process, without what it inherited

constexpr Seconds min_routine_interval = 0.6;
constexpr double routine_interval_per_second = 15;  // that the last census took
constexpr Seconds min_growth_before_deep = 4;       // in a process with no steps
constexpr Seconds max_set_up_growth = 8;            // in one that is not seen to repeat anything

constexpr Bytes min_census_headroom = 64 * MiB;
constexpr Bytes min_deep_census_headroom = 256 * MiB;
constexpr Bytes max_deep_census_memory = 512 * MiB;
constexpr Seconds census_timeout = 0.5;
constexpr Seconds deep_census_timeout = 1.5;
constexpr Seconds worker_census_timeout = 0.1;
constexpr Seconds last_census_timeout = 0.25;
constexpr Seconds reserved_for_trainers = 1;  // of the time budget
constexpr Seconds reserved_for_steps = 0.5;   // from censuses in a pass before any step
constexpr Seconds overdraft_near_limit = 1;
constexpr double max_stretch = 10;          // of a census, by a busy machine
constexpr int unexplained_before_deep = 2;  // the first is usually a library warming up
constexpr std::int64_t worker_warm_up_epochs = 3;
constexpr std::int64_t last_follow_up_step = 4096;

/// What a census is charged: its CPU time, since a busy machine slows the job's own work just as
/// much. A census that took over `max_stretch` times that has probably waited for swap or a disk,
/// and pays a part of the wait.
Seconds cost_of(const Holdings& holdings) {
  return std::max(holdings.cpu_seconds.value_or(holdings.seconds), holdings.seconds / max_stretch);
}

}  // namespace

bool CensusPlanner::is_relevant(const ProbeMessage& message, const RunSummary& summary) {
  return !summary.actions.alarm && (message.moment || message.event == "mark" || message.height);
}

std::optional<CensusRequest> CensusPlanner::consider(const ProbeMessage& message,
                                                     const Reading& reading) {
  const bool in_worker = message.role == Role::worker;
  const Bytes outside_heap = in_worker ? 0 : reading.shared + message.gpu_allocated.value_or(0);
  const Bytes level = reading.anonymous + outside_heap;
  History& history = histories_[message.pid];
  const Snapshot now{.reading = reading,
                     .own = reading.anonymous + (in_worker ? 0 : message.gpu_allocated.value_or(0)),
                     .level = level,
                     .in_use = message.heap_used.value_or(0) + outside_heap,
                     .not_free = reading.anonymous - message.heap_free.value_or(0) + outside_heap,
                     .is_steady = level < history.last_level + MiB};
  history.last_level = level;
  const std::string moment = message.moment.value_or("");
  track_baseline(history, message, now.own);
  if (moment == "peak" && wants_last_census(history, now)) {
    history.at_request = now;
    history.last_headroom = reading.headroom;
    return CensusRequest{last_census_timeout};
  }
  history.has_answered_over_limit = reading.headroom == 0 && (message.height || moment == "peak");
  history.lowest_since_census = std::min(history.lowest_since_census, now.level);
  if (message.height && !history.has_steps && message.steps == 0) {
    learn_from_height(history, *message.height, reading.now);
  }
  if (moment.empty()) return std::nullopt;
  if (moment == "validation") history.peak_census_waits_until = reading.now + min_routine_interval;

  return routine_request(history, message, now);
}

/// Keeps the levels that a later rise is measured from.
void CensusPlanner::track_baseline(History& history, const ProbeMessage& message, Bytes own) {
  const bool in_worker = message.role == Role::worker;
  const std::string moment = message.moment.value_or("");
  const bool load_begins = message.event == "mark" && message.phase == "load" && !message.ended;
  const bool is_first = !history.baseline && (in_worker || moment == "validation");
  if (!history.has_steps && moment == "step" &&
      (message.steps > 0 || history.epochs_without_steps > 0)) {
    begin_steps(history);
  }
  if (load_begins) history.before_load = own;
  if (moment == "step" || (load_begins && !history.has_steps) || is_first) {
    history.baseline = own;
  }
  if (moment == "step") {
    history.last_in_validation.reset();
    history.unexplained_in_validation = 0;
  }
}

bool CensusPlanner::is_due(const History& history, const Snapshot& now, const ProbeMessage& message,
                           bool is_stepless) const {
  const bool at_peak = message.moment == "peak";
  if (is_stepless && (!at_peak || now.reading.now >= history.peak_census_waits_until) &&
      wants_without_steps(history, now))
    return true;
  if (at_peak) return !is_stepless && wants_at_peak(history, now);
  return history.baseline && wants_census(history, now, message);
}

std::optional<CensusRequest> CensusPlanner::routine_request(History& history,
                                                            const ProbeMessage& message,
                                                            const Snapshot& now) const {
  const Reading& reading = now.reading;
  const bool in_worker = message.role == Role::worker;
  const std::string moment = message.moment.value_or("");
  const Bytes headroom = reading.headroom.value_or(max_bytes);
  const bool is_stepless = !in_worker && !history.has_steps && message.steps == 0 &&
                           (moment == "peak" || moment == "validation");
  Seconds reserve = is_stepless ? reserved_for_steps : 0;
  if (in_worker || moment == "peak") reserve = reserved_for_trainers;
  if (moment != "peak") reserve -= overdraft_;
  if (!is_due(history, now, message, is_stepless) || headroom < min_census_headroom ||
      !time_budget_.allows(reserve, reading.now)) {
    return std::nullopt;
  }
  history.at_request = now;
  if (in_worker) return CensusRequest{worker_census_timeout};
  int unexplained = moment == "validation" ? history.unexplained_in_validation : 0;
  if (moment == "step" || (is_stepless && has_grown_in_work(history, message, reading.now))) {
    unexplained = std::max(unexplained, history.unexplained);
  }
  // Steps may yet come, so a deep census before them must be paid for in advance.
  const bool is_affordable =
      !is_stepless || time_budget_.allows(reserve + deep_census_cost_, reading.now);
  const bool deep = unexplained >= unexplained_before_deep && is_affordable &&
                    headroom >= min_deep_census_headroom;
  return CensusRequest{deep ? deep_census_timeout : census_timeout, deep,
                       std::min(headroom / 4, max_deep_census_memory)};
}

bool CensusPlanner::is_owed_census(const ProbeMessage& last, Bytes anonymous) const {
  if (last.role == Role::worker || last.event == "exit" || last.fault) return false;
  const auto found = histories_.find(last.pid);
  const History none;
  const History& history = found == histories_.end() ? none : found->second;
  const Bytes known = std::max(history.highest_anonymous, min_stepless_size);
  return !history.has_answered_over_limit &&
         anonymous >= known + std::max(2 * min_increment, anonymous / 32);
}

/// What was learnt while the job was being set up says nothing about its steps.
void CensusPlanner::begin_steps(History& history) {
  history.has_steps = true;
  history.highest = 0;
  if (history.epochs_without_steps == 0) history.last_in_training.reset();
  history.first_level.reset();
  history.after_warm_up.reset();
  history.unexplained = 0;
}

/// Setting a job up leaves much unexplained, and that is no reason for a deep census.
void CensusPlanner::learn_from_height(History& history, const Height& height, Seconds now) {
  history.is_at_work = is_at_work(height);
  if (!is_setting_up(height)) return;
  history.unexplained = 0;
  history.after_warm_up.reset();
  // A census of a model that is being built would be compared with nothing.
  if (activity_of(height) == Activity::model) {
    history.next_routine = std::max(history.next_routine, now + min_routine_interval);
  }
}

/// Whether a process with no steps has been growing for longer than it takes to read data or to
/// make one large batch.
bool CensusPlanner::has_grown_in_work(const History& history, const ProbeMessage& message,
                                      Seconds now) {
  const bool is_working = history.is_at_work || message.moment == "validation";
  const auto& start = history.after_warm_up;
  return start && history.lowest_since_census > start->level &&
         now >= start->reading.now + (is_working ? min_growth_before_deep : max_set_up_growth);
}

/// Near the limit, a census is taken whenever the headroom has fallen to a third, and once more
/// when --limit is passed.
bool CensusPlanner::wants_last_census(const History& history, const Snapshot& now) const {
  const Reading& reading = now.reading;
  const Bytes headroom = reading.headroom.value_or(max_bytes);
  const bool has_risen = now.own >= history.highest + (headroom == 0 ? MiB : min_increment) &&
                         reading.anonymous >= reading.inherited + min_stepless_size;
  return reading.is_near_limit() && has_risen &&
         3 * headroom < history.last_headroom.value_or(max_bytes) &&
         reading.kernel_headroom.value_or(max_bytes) >= min_census_headroom &&
         time_budget_.allows(-overdraft_near_limit, reading.now);
}

bool CensusPlanner::wants_without_steps(const History& history, const Snapshot& now) {
  const Reading& reading = now.reading;
  if (reading.now < history.next_routine || now.own < reading.inherited + min_stepless_size) {
    return false;
  }
  // Shared memory is the whole job's, so it must not give every process of a pool a census.
  const bool is_only_others = reading.inherited > 0 && now.own < history.highest + min_increment;
  return (!is_only_others && wants_at_step(history, now, 0)) || wants_second_look(history, now);
}

/// A census in the middle of a statement cannot see the value that it is building, such as a
/// comprehension's list. Once the process has stopped growing, a variable probably has it.
bool CensusPlanner::wants_second_look(const History& history, const Snapshot& now) {
  return history.has_missed_rise && now.is_steady &&
         now.level > history.at_request.level - min_increment;
}

/// Between two steps, a census is worth its time only well above the earlier ones.
bool CensusPlanner::wants_at_peak(const History& history, const Snapshot& now) {
  const Bytes baseline = history.baseline.value_or(now.own);
  const Bytes known_rise = std::max<Bytes>(history.highest - baseline, 0);
  const auto earlier = history.max_rise_by_phase.find("peak");
  const Bytes max_rise =
      std::max(known_rise, earlier == history.max_rise_by_phase.end() ? 0 : earlier->second);
  return now.own - baseline >= max_rise + std::max(min_peak_rise, max_rise / 2);
}

bool CensusPlanner::wants_census(const History& history, const Snapshot& now,
                                 const ProbeMessage& message) const {
  const bool in_worker = message.role == Role::worker;
  if (!in_worker && message.moment == "step") {
    const bool is_first = !history.has_steps && history.epochs_without_steps == 0;
    return is_first || wants_at_step(history, now, message.steps);
  }
  Bytes max_rise = 0;
  const auto known =
      history.max_rise_by_phase.find(in_worker ? "batch" : message.moment.value_or(""));
  if (known != history.max_rise_by_phase.end()) {
    max_rise = known->second;
  } else if (in_worker && now.reading.epoch > worker_warm_up_epochs) {
    max_rise = max_worker_rise_;  // each epoch's new workers warm up as the first few did
  }
  const Bytes increment = in_worker ? min_worker_increment : min_phase_increment;
  const auto& baseline = message.moment == "load" ? history.before_load : history.baseline;
  return now.own - baseline.value_or(now.own) >= max_rise + std::max(increment, max_rise / 4);
}

bool CensusPlanner::wants_at_step(const History& history, const Snapshot& now, std::int64_t steps) {
  if (!history.last_in_training || steps >= history.follow_up_step.value_or(steps + 1)) return true;
  // Increments grow with the leak, so a leak of any size takes a few dozen censuses.
  const Bytes growth = history.last_in_training->level - history.first_level.value_or(0);
  const int deep_so_far = history.unexplained - unexplained_before_deep;
  const Bytes increment = deep_so_far < 0
                              ? std::max(min_increment, growth / 5)
                              : std::max(2 * min_increment, growth / (deep_so_far < 2 ? 3 : 1));
  const Reading& max = history.max_reading;
  return now.level >= history.last_in_training->level + increment ||
         now.reading.workers > max.workers + (max.workers / 4) ||
         now.reading.descriptors > max.descriptors + std::max<Bytes>(64, max.descriptors / 4) ||
         now.reading.copied > (2 * max.copied) + (4 * min_increment);
}

void CensusPlanner::receive(Census& census) {
  const Holdings& holdings = census.holdings;
  History& history = histories_[census.pid];
  const bool is_stepless = !history.has_steps && holdings.steps == 0;
  time_budget_.spend(cost_of(holdings), census.time);
  if (holdings.deep) deep_census_cost_ = cost_of(holdings);
  if (is_stepless && holdings.moment == "peak" && !history.at_request.reading.is_near_limit()) {
    overdraft_ = std::max(overdraft_, reserved_for_trainers - time_budget_.credit());
  }
  Snapshot now = history.at_request;
  census.level = now.level;
  const auto& baseline = holdings.moment == "load" ? history.before_load : history.baseline;
  census.rise = std::max<Bytes>(now.own - baseline.value_or(now.own), 0);
  for (const Holder& holder : holdings.holders) {
    if (holder.deep) continue;
    now.held = std::min(now.held + total_bytes(holder), max_bytes);
    now.graphs = std::min(now.graphs + graph_count(holder), max_bytes);
    now.handles = std::min(now.handles + holder.opaque, max_bytes);
  }
  for (const auto& [extension, count] : holdings.native.value_or(NativeState{}).open_files) {
    now.open_files = std::min(now.open_files + count, max_bytes);
  }

  history.highest = std::max(history.highest, now.own);
  history.lowest_since_census = max_bytes;
  history.highest_anonymous = std::max(history.highest_anonymous, now.reading.anonymous);
  history.has_answered_over_limit = now.reading.headroom == 0;
  // The first census also imports, and must not leave a short job with no second one.
  const Seconds interval =
      std::min(routine_interval_per_second * holdings.seconds, census.time / 5);
  history.next_routine = census.time + std::max(min_routine_interval, interval);
  // A backlog may have drained by the time that the next census is due.
  const auto is_backed_up = [](const Holder& one) { return one.queue && one.queue->waiting > 2; };
  if (std::ranges::any_of(holdings.holders, is_backed_up)) {
    history.next_routine = census.time + min_routine_interval;
  }
  if (holdings.moment == "step") {
    if (is_stepless) ++history.epochs_without_steps;
    learn_from_step(history, now, holdings);
    return;
  }
  if (is_stepless && (holdings.moment == "peak" || holdings.moment == "validation")) {
    learn_from_step(history, now, holdings);
    if (holdings.moment == "peak") return;
  }
  Bytes& max_rise = history.max_rise_by_phase[holdings.moment];
  max_rise = std::max(max_rise, census.rise);
  if (census.role == Role::worker) {
    max_worker_rise_ = std::max(max_worker_rise_, census.rise);
  } else if (holdings.moment == "validation") {
    if (history.last_in_validation)
      count_unexplained(history.unexplained_in_validation, *history.last_in_validation, now);
    history.last_in_validation = now;
  }
}

bool CensusPlanner::is_explained(const Snapshot& before, const Snapshot& now) {
  return now.held - before.held >= 2 * now.added_since(before) / 3 ||
         now.graphs > before.graphs + 1 ||
         (now.handles > before.handles && now.open_files > before.open_files) ||
         now.reading.workers > before.reading.workers;
}

/// Counts the censuses in a row whose holders explain too little of the growth since `before`.
void CensusPlanner::count_unexplained(int& unexplained, const Snapshot& before,
                                      const Snapshot& now) {
  if (now.added_since(before) < min_rise_to_explain) return;
  unexplained = is_explained(before, now) ? 0 : unexplained + 1;
}

void CensusPlanner::learn_from_step(History& history, Snapshot now, const Holdings& holdings) {
  const Snapshot before = history.last_in_training.value_or(Snapshot{});
  history.has_missed_rise = holdings.moment == "peak" && !holdings.deep && !now.is_steady &&
                            now.added_since(before) >= min_rise_to_explain &&
                            !is_explained(before, now);
  if (history.last_in_training) {
    // Memory that is held for an epoch and then lost explains every second increment, but not the
    // growth since warm-up.
    int since_warm_up = history.unexplained;
    count_unexplained(history.unexplained, *history.last_in_training, now);
    if (history.after_warm_up && now.level - history.after_warm_up->level >= 3 * min_increment) {
      count_unexplained(since_warm_up, *history.after_warm_up, now);
      history.unexplained = std::max(history.unexplained, since_warm_up);
    }
    if (!history.after_warm_up) history.after_warm_up = now;
    now.level = std::max(now.level, history.last_in_training->level);
  }
  if (!history.first_level) history.first_level = now.level;
  history.last_in_training = now;

  Reading& max = history.max_reading;
  max.workers = std::max(max.workers, now.reading.workers);
  max.descriptors = std::max(max.descriptors, now.reading.descriptors);
  max.copied = std::max(max.copied, now.reading.copied);

  // An untrained module that has not been called yet may be idle, or may be called later.
  const bool has_unused = std::ranges::any_of(holdings.holders, &Holder::unused);
  history.follow_up_step.reset();
  if (has_unused && holdings.steps > 0 && holdings.steps < last_follow_up_step) {
    history.follow_up_step = 4 * holdings.steps;
  }
}

}  // namespace lowtide
