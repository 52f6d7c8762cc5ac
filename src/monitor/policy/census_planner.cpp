#include "monitor/policy/census_planner.h"

#include <algorithm>

#include "monitor/diagnose/figures.h"

namespace lowtide {
namespace {

constexpr Bytes rung = 16 * MiB;
constexpr Bytes rung_in_a_phase = 24 * MiB;
constexpr Bytes rung_in_a_worker = 6 * MiB;
constexpr Bytes room_for_a_census = 64 * MiB;
constexpr Bytes room_for_a_deep_census = 256 * MiB;
constexpr Bytes dearest_deep_census = 512 * MiB;
constexpr Seconds longest_census = 0.5;
constexpr Seconds longest_deep_census = 1.5;
constexpr Seconds longest_in_a_worker = 0.1;
constexpr Seconds kept_from_workers = 1;
constexpr int unexplained_before_deep = 2;  // the first is usually a library warming up
constexpr std::int64_t epochs_of_new_workers = 3;
constexpr std::int64_t last_follow_up_step = 4096;

}  // namespace

std::optional<CensusOrder> CensusPlanner::consider(const ProbeMessage& message,
                                                   const Reading& reading) {
  const bool in_worker = message.role == Role::worker;
  const Bytes elsewhere = in_worker ? 0 : reading.shared + message.gpu_allocated.value_or(0);
  const Snapshot now{.reading = reading,
                     .own = reading.anonymous + (in_worker ? 0 : message.gpu_allocated.value_or(0)),
                     .level = reading.anonymous + elsewhere,
                     .in_use = message.heap_used.value_or(0) + elsewhere,
                     .outside_free = reading.anonymous - message.heap_free.value_or(0) + elsewhere};
  Subject& subject = subjects_[message.pid];
  const std::string moment = message.moment.value_or("");
  const bool load_begins = message.event == "mark" && message.phase == "load" && !message.ended;
  const bool is_first = !subject.floor && (in_worker || moment == "validation");
  if (moment == "step" || load_begins || is_first) subject.floor = now.own;
  if (moment == "step") {
    subject.climbing.reset();
    subject.unexplained_in_validation = 0;
  }
  if (moment.empty() || !subject.floor) return std::nullopt;

  const Bytes room = reading.headroom.value_or(max_bytes);
  if (!wants(subject, now, message) || room < room_for_a_census ||
      !budget_.allows(in_worker ? kept_from_workers : 0, reading.now)) {
    return std::nullopt;
  }
  subject.ordered = now;
  if (in_worker) return CensusOrder{longest_in_a_worker};
  const int unexplained =
      moment == "step" ? subject.unexplained : subject.unexplained_in_validation;
  const bool deep = (moment == "step" || moment == "validation") &&
                    unexplained >= unexplained_before_deep && room >= room_for_a_deep_census;
  return CensusOrder{deep ? longest_deep_census : longest_census, deep,
                     std::min(room / 4, dearest_deep_census)};
}

bool CensusPlanner::wants(const Subject& subject, const Snapshot& now,
                          const ProbeMessage& message) const {
  if (message.role == Role::worker) return wants_of_worker(subject, now);
  if (message.moment == "step") return wants_at_step(subject, now, message.steps);
  return wants_in_phase(subject, now, message.moment.value_or(""));
}

bool CensusPlanner::wants_at_step(const Subject& subject, const Snapshot& now, std::int64_t steps) {
  if (!subject.last || steps >= subject.follow_up_step.value_or(steps + 1)) return true;
  // The rungs widen with the height, so a leak of any size takes a few dozen censuses.
  const Bytes climbed = subject.last->level - subject.first_level.value_or(0);
  const int deep_so_far = subject.unexplained - unexplained_before_deep;
  const Bytes next_rung = deep_so_far < 0 ? std::max(rung, climbed / 5)
                                          : std::max(2 * rung, climbed / (deep_so_far < 2 ? 3 : 1));
  const Reading& most = subject.most;
  return now.level >= subject.last->level + next_rung ||
         now.reading.workers > most.workers + (most.workers / 4) ||
         now.reading.descriptors > most.descriptors + std::max<Bytes>(64, most.descriptors / 4) ||
         now.reading.copied > (2 * most.copied) + (4 * rung);
}

bool CensusPlanner::wants_in_phase(const Subject& subject, const Snapshot& now,
                                   const std::string& phase) {
  const auto known = subject.highest_rises.find(phase);
  const Bytes highest = known == subject.highest_rises.end() ? 0 : known->second;
  return now.own - subject.floor.value_or(0) >= highest + std::max(rung_in_a_phase, highest / 4);
}

bool CensusPlanner::wants_of_worker(const Subject& subject, const Snapshot& now) const {
  const auto known = subject.highest_rises.find("batch");
  Bytes highest = known == subject.highest_rises.end() ? 0 : known->second;
  // Workers that are new in each epoch all warm up alike, and the first few have shown how.
  if (now.reading.epoch > epochs_of_new_workers && known == subject.highest_rises.end()) {
    highest = highest_in_a_worker_;
  }
  return now.own - subject.floor.value_or(0) >= highest + std::max(rung_in_a_worker, highest / 4);
}

void CensusPlanner::receive(Census& census) {
  const Holdings& holdings = census.holdings;
  budget_.spend(holdings.seconds, census.time);
  Subject& subject = subjects_[census.pid];
  Snapshot now = subject.ordered;
  census.level = now.level;
  census.rise = std::max<Bytes>(now.own - subject.floor.value_or(now.own), 0);
  for (const Holder& holder : holdings.holders) {
    if (holder.deep) continue;
    now.held = std::min(now.held + figures::anywhere(holder), max_bytes);
    now.graphs = std::min(now.graphs + figures::graphs(holder), max_bytes);
  }

  if (holdings.moment == "step") {
    learn_from_step(subject, now, holdings);
    return;
  }
  subject.highest_rises[holdings.moment] = census.rise;
  if (census.role == Role::worker) {
    highest_in_a_worker_ = std::max(highest_in_a_worker_, census.rise);
  } else if (holdings.moment == "validation") {
    if (subject.climbing) note_explained(subject.unexplained_in_validation, *subject.climbing, now);
    subject.climbing = now;
  }
}

void CensusPlanner::note_explained(int& unexplained, const Snapshot& before, const Snapshot& now) {
  const Bytes added = std::max(now.in_use - before.in_use, now.outside_free - before.outside_free);
  const bool is_explained = now.held - before.held >= 2 * added / 3 ||
                            now.graphs > before.graphs + 1 ||
                            now.reading.workers > before.reading.workers;
  if (added >= rung / 2) unexplained = is_explained ? 0 : unexplained + 1;
}

void CensusPlanner::learn_from_step(Subject& subject, Snapshot now, const Holdings& holdings) {
  if (subject.last) {
    // What is held for an epoch and then lost explains every second rung, but not the climb.
    int of_the_climb = subject.unexplained;
    note_explained(subject.unexplained, *subject.last, now);
    if (subject.warm && now.level - subject.warm->level >= 3 * rung) {
      note_explained(of_the_climb, *subject.warm, now);
      subject.unexplained = std::max(subject.unexplained, of_the_climb);
    }
    if (!subject.warm) subject.warm = now;
    now.level = std::max(now.level, subject.last->level);
  }
  if (!subject.first_level) subject.first_level = now.level;
  subject.last = now;

  Reading& most = subject.most;
  most.workers = std::max(most.workers, now.reading.workers);
  most.descriptors = std::max(most.descriptors, now.reading.descriptors);
  most.copied = std::max(most.copied, now.reading.copied);

  // Until a module that nobody trains is heard to run, it may be idle.
  const bool has_unused = std::ranges::any_of(holdings.holders, &Holder::unused);
  subject.follow_up_step.reset();
  if (has_unused && holdings.steps > 0 && holdings.steps < last_follow_up_step) {
    subject.follow_up_step = 4 * holdings.steps;
  }
}

}  // namespace lowtide
