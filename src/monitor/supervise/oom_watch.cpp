#include "monitor/supervise/oom_watch.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "monitor/sampling/cgroup_follower.h"

namespace lowtide {
namespace {

constexpr std::size_t most_departures = 256;
constexpr Seconds time_to_die = 0.3;   // the count rises first, then come the signal and the log
constexpr Seconds life_of_a_pid = 10;  // after which a departed one may be another's

/// A shell reaps its child before we can look, but tells of SIGKILL in its own exit code.
void apply_exit_status(std::vector<ProcessExit>& departures, Pid job, const Ending& ending) {
  const auto first =
      std::ranges::find(departures, job, [](const ProcessExit& one) { return one.process.pid; });
  if (first == departures.end() || (!ending.signal && !ending.exit_code)) return;
  first->signal = static_cast<int>(ending.signal.value_or(0));
  if (ending.exit_code != 128 + SIGKILL) return;

  const ProcessExit& shell = *first;
  const auto may_be_it = [&](const ProcessExit& one) {
    return one.signal.value_or(SIGKILL) == SIGKILL && one.time > shell.time - time_to_die;
  };
  const auto child = std::ranges::max_element(departures, {}, [&](const ProcessExit& one) {
    return std::pair(may_be_it(one), one.process.bytes);
  });
  if (may_be_it(*child)) {
    child->signal = SIGKILL;
  } else {
    departures.push_back(
        {.time = shell.time, .place = shell.place, .signal = SIGKILL, .cgroup = shell.cgroup});
  }
}

std::int64_t victims_in(const Incident& incident) {
  return std::max<std::int64_t>(incident.counted, std::ssize(incident.logged));
}

}  // namespace

OomWatch::OomWatch(fs::path root, Pid job, Sampler& sampler, Journal& journal)
    : root_(std::move(root)),
      job_(job),
      sampler_(sampler),
      journal_(journal),
      kernel_log_(root_),
      lookout_{.watcher = ::getpid(),
               .kernel_log = kernel_log_.is_readable(),
               .pid_namespace = host::is_in_pid_namespace(root_),
               .cgroup = cgroup_of(root_, job)},
      counter_(root_, job) {
  kernel_log_.skip_to_end();
  post_lookout();
}

void OomWatch::look() {
  if (open_) sampler_.look_again();
  take_departures();
  const Seconds now = journal_.now();
  const auto counted = counter_.advance();
  kernel_log_.read_into(log_);
  if (!open_ && (counted > 0 || log_.has_kills())) open_case(now);
  if (open_) {
    open_->incident.counted += counted;
    if (now >= open_->incident.time + time_to_die) close_case();
  } else {
    follow_cgroup();
  }
  const auto& memory = sampler_.surroundings().memory();
  machine_was_full_ = memory.total && memory.available && *memory.available < *memory.total / 10;
  last_look_ = now;
}

void OomWatch::conclude(const Ending& ending) {
  is_concluding_ = true;
  sampler_.look_again();
  look();
  apply_exit_status(departures_, job_, ending);
  if (open_) {
    close_case();
  } else if (unsolved_) {
    apply_exit_status(unsolved_->incident.departures, job_, ending);
    other_kills_ -= victims_in(unsolved_->incident);
    record_kills(*unsolved_);
  }
}

void OomWatch::take_departures() {
  for (ProcessExit& departure : sampler_.take_departures()) {
    departure.cgroup = lookout_.cgroup;
    if (departures_.size() >= most_departures) departures_.erase(departures_.begin());
    departures_.push_back(std::move(departure));
  }
}

void OomWatch::follow_cgroup() {
  auto counter = open_new_cgroup(root_, sampler_.tree().members(), lookout_.cgroup,
                                 [](const fs::path& root, Pid pid) {
                                   return std::make_optional<host::OomCounter>(root, pid);
                                 });
  if (!counter) return;
  counter_ = std::move(*counter);
  post_lookout();
}

void OomWatch::post_lookout() {
  lookout_.time = journal_.now();
  lookout_.whole_group = counter_.kills_whole_group();
  lookout_.kills = counter_.count();
  lookout_.counter = lookout_.kills ? std::optional(counter_.file().string()) : std::nullopt;
  journal_.recorder().offer_clue(lookout_, lookout_.time);
}

void OomWatch::open_case(Seconds now) {
  const auto limit = lesser(counter_.limit(), sampler_.surroundings().memory().total);
  open_ = DiagnosisContext{.incident = {.since = last_look_,
                                        .time = now,
                                        .counted_in_cgroup = counter_.is_of_a_cgroup(),
                                        .pid_namespace = lookout_.pid_namespace,
                                        .limit = limit.value_or(max_bytes)},
                           .counter = counter_.file(),
                           .culprit = counter_.take_culprit(),
                           .machine_was_full = machine_was_full_};
}

void OomWatch::close_case() {
  if (!open_) return;
  DiagnosisContext found = std::move(*open_);
  open_.reset();
  Incident& incident = found.incident;
  incident.logged = log_.take();
  for (const ProcessExit& departure : departures_) {
    if (departure.time > incident.since - life_of_a_pid) incident.departures.push_back(departure);
  }
  const auto departed = incident.departures.size();
  // A victim that is stuck in the kernel is still here. Only the log can name it.
  for (const auto& [pid, member] : sampler_.tree().members()) {
    incident.departures.push_back(sampler_.departure_of(pid, member));
    incident.departures.back().signal = 0;
  }
  unsolved_.reset();
  if (record_kills(found)) {
    journal_.sync_soon();
  } else {
    incident.departures.resize(departed);
    unsolved_ = std::move(found);
  }
  if (counter_.is_of_a_cgroup() && counter_.count() != lookout_.kills) post_lookout();
}

bool OomWatch::record_kills(const DiagnosisContext& found) {
  auto kills = kills_in(found.incident);
  other_kills_ += victims_in(found.incident) - std::ssize(kills);
  for (OomKill& kill : kills) {
    if (found.incident.counted > 0) kill.counter = found.counter;
    find_limit(found, kill);
    if (is_concluding_ || kill.victim.pid == job_) {
      journal_.recorder().write(kill);
    } else {
      journal_.recorder().offer_clue(kill, journal_.now());
    }
  }
  return !kills.empty();
}

/// Fills in what the log has not said.
void OomWatch::find_limit(const DiagnosisContext& found, OomKill& kill) const {
  const auto& culprit = found.culprit;
  if (kill.log.empty()) kill.whole_group = lookout_.whole_group && found.incident.counted > 1;
  if (!kill.source) {
    // A container hides the cgroups above it.
    const bool sees_every_limit = !lookout_.pid_namespace && (found.incident.counted_in_cgroup ||
                                                              lookout_.cgroup.value_or("/") == "/");
    if (culprit && (culprit->is_certain || !found.machine_was_full)) {
      kill.source = LimitSource::cgroup;
    } else if (found.machine_was_full || sees_every_limit) {
      kill.source = LimitSource::machine;
    }
  }
  if (kill.source == LimitSource::machine) kill.limit = sampler_.surroundings().memory().total;
  if (kill.source != LimitSource::cgroup || !culprit) return;
  if (!kill.cgroup) kill.cgroup = culprit->cgroup;
  if (!kill.limit) kill.limit = culprit->limit;
}

}  // namespace lowtide
