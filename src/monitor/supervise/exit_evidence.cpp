#include "monitor/supervise/exit_evidence.h"

#include <algorithm>
#include <ctime>

#include "monitor/summary/outcome.h"
#include "platform/process.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

constexpr std::size_t max_kept_exits = 256;
constexpr Seconds kill_delay = 0.3;     // from the rise in the count to the exit and the log line
constexpr Seconds pid_reuse_time = 10;  // after an exit, its pid may be another process's

constexpr Seconds update_interval = 0.25;
constexpr Seconds recent_period = 10;  // a loader takes five to notice a dead worker
constexpr Seconds journal_period = 60;
constexpr Seconds journalctl_timeout = 2;
constexpr std::int64_t min_notable_descriptors = 16;

/// A shell reaps its child before the child's signal can be read, but shows SIGKILL in its own exit
/// code.
void apply_exit_status(std::vector<ProcessExit>& exits, Pid job, const Ending& ending) {
  const auto first =
      std::ranges::find(exits, job, [](const ProcessExit& exit) { return exit.process.pid; });
  if (first == exits.end() || (!ending.signal && !ending.exit_code)) return;
  first->signal = static_cast<int>(ending.signal.value_or(0));
  if (ending.exit_code != 128 + sigkill) return;

  const ProcessExit& shell = *first;
  const auto may_be_victim = [&](const ProcessExit& exit) {
    return exit.signal.value_or(sigkill) == sigkill && exit.time > shell.time - kill_delay;
  };
  const auto child = std::ranges::max_element(exits, {}, [&](const ProcessExit& exit) {
    return std::pair(may_be_victim(exit), exit.process.bytes);
  });
  if (may_be_victim(*child)) {
    child->signal = sigkill;
  } else {
    exits.push_back(
        {.time = shell.time, .place = shell.place, .signal = sigkill, .cgroup = shell.cgroup});
  }
}

std::int64_t victim_count(const OomEvent& event) {
  return std::max<std::int64_t>(event.counted, std::ssize(event.logged));
}

double fraction_used(const DescriptorUse& use) {
  return static_cast<double>(use.open) / static_cast<double>(std::max<std::int64_t>(use.limit, 1));
}

}  // namespace

OomTracker::OomTracker(const Process& job, Sampler& sampler, RunLog& run_log)
    : job_(job.pid()),
      sampler_(sampler),
      run_log_(run_log),
      sources_{.watcher = current_pid(),
               .kernel_log = kernel_log_.is_readable(),
               .pid_namespace = read_system_info().in_pid_namespace,
               .cgroup = MemoryGroup::name_of(job)},
      counter_(job) {
  kernel_log_.skip_to_end();
  record_sources();
}

void OomTracker::update() {
  if (open_) sampler_.refresh();
  for (ProcessExit& exit : sampler_.take_exits()) {
    exit.cgroup = sources_.cgroup;
    if (exits_.size() >= max_kept_exits) exits_.erase(exits_.begin());
    exits_.push_back(std::move(exit));
  }
  const Seconds now = run_log_.now();
  const auto counted = counter_.take_new_kills();
  const bool has_logged_kills = kernel_log_.read_new_lines();
  if (!open_ && (counted > 0 || has_logged_kills)) open_event(now);
  if (open_) {
    open_->event.counted += counted;
    if (now >= open_->event.time + kill_delay) close_event();
  } else {
    follow_cgroup();
  }
  const auto& memory = sampler_.machine_and_limits().memory();
  machine_was_full_ = memory.total && memory.available && *memory.available < *memory.total / 10;
  last_update_ = now;
}

void OomTracker::conclude(const Ending& ending) {
  is_concluding_ = true;
  sampler_.refresh();
  update();
  apply_exit_status(exits_, job_, ending);
  if (open_) {
    close_event();
  } else if (unmatched_) {
    apply_exit_status(unmatched_->event.exits, job_, ending);
    other_kills_ -= victim_count(unmatched_->event);
    record_kills(*unmatched_);
  }
}

void OomTracker::follow_cgroup() {
  auto counter = reopen_if_group_changed(
      sampler_.tree().processes(), sources_.cgroup,
      [](const Process& process) { return std::make_optional<OomCounter>(process); });
  if (!counter) return;
  counter_ = std::move(*counter);
  record_sources();
}

void OomTracker::record_sources() {
  sources_.time = run_log_.now();
  sources_.whole_group = counter_.kills_whole_group();
  sources_.kills = counter_.count();
  sources_.counter = sources_.kills ? std::optional(counter_.source()) : std::nullopt;
  run_log_.recorder().offer_exit_evidence(sources_, sources_.time);
}

void OomTracker::open_event(Seconds now) {
  const auto limit = min_known(counter_.limit(), sampler_.machine_and_limits().memory().total);
  open_ = Observation{.event = {.since = last_update_,
                                .time = now,
                                .counted_in_cgroup = counter_.is_per_cgroup(),
                                .pid_namespace = sources_.pid_namespace,
                                .limit = limit.value_or(max_bytes)},
                      .counter = counter_.source(),
                      .limit_hit = counter_.take_limit_hit(),
                      .machine_was_full = machine_was_full_};
}

void OomTracker::close_event() {
  if (!open_) return;
  Observation observation = std::move(*open_);
  open_.reset();
  OomEvent& event = observation.event;
  event.logged = kernel_log_.take_kills();
  for (const ProcessExit& exit : exits_) {
    if (exit.time > event.since - pid_reuse_time) event.exits.push_back(exit);
  }
  const auto real_exits = event.exits.size();
  // A victim that is stuck in the kernel has not exited yet. Only the log can name it.
  for (const auto& [pid, process] : sampler_.tree().processes()) {
    event.exits.push_back(sampler_.exit_of(process));
    event.exits.back().signal = 0;
  }
  unmatched_.reset();
  if (record_kills(observation)) {
    run_log_.sync_soon();
  } else {
    event.exits.resize(real_exits);
    unmatched_ = std::move(observation);
  }
  if (counter_.is_per_cgroup() && counter_.count() != sources_.kills) record_sources();
}

bool OomTracker::record_kills(const Observation& observation) {
  auto kills = kills_in(observation.event);
  other_kills_ += victim_count(observation.event) - std::ssize(kills);
  for (OomKill& kill : kills) {
    if (observation.event.counted > 0) kill.counter = observation.counter;
    find_limit(observation, kill);
    if (is_concluding_ || kill.victim.pid == job_) {
      run_log_.recorder().write(kill);
    } else {
      run_log_.recorder().offer_exit_evidence(kill, run_log_.now());
    }
  }
  return !kills.empty();
}

/// Fills in whose memory ran out, where the log does not say.
void OomTracker::find_limit(const Observation& observation, OomKill& kill) const {
  const auto& limit_hit = observation.limit_hit;
  if (kill.log.empty()) kill.whole_group = sources_.whole_group && observation.event.counted > 1;
  if (!kill.source) {
    // A container hides the cgroups above it.
    const bool sees_every_limit = !sources_.pid_namespace && (observation.event.counted_in_cgroup ||
                                                              sources_.cgroup.value_or("/") == "/");
    if (limit_hit && (limit_hit->is_certain || !observation.machine_was_full)) {
      kill.source = LimitSource::cgroup;
    } else if (observation.machine_was_full || sees_every_limit) {
      kill.source = LimitSource::machine;
    }
  }
  if (kill.source == LimitSource::machine)
    kill.limit = sampler_.machine_and_limits().memory().total;
  if (kill.source != LimitSource::cgroup || !limit_hit) return;
  if (!kill.cgroup) kill.cgroup = limit_hit->cgroup;
  if (!kill.limit) kill.limit = limit_hit->limit;
}

ExitEvidence::ExitEvidence(const Process& job, Sampler& sampler, RunLog& run_log)
    : job_(job.pid()), sampler_(sampler), run_log_(run_log), oom_tracker_(job, sampler, run_log) {
  read_dev_shm();
  recent_.dev_shm_first = recent_.dev_shm_last;
}

void ExitEvidence::update() {
  const Seconds now = run_log_.now();
  if (now < next_update_ && !sampler_.has_exits()) return;
  read_dev_shm();
  read_commit();
  read_descriptors();
  oom_tracker_.update();
  const bool shm_is_filling = recent_.dev_shm_last > recent_.dev_shm_size.value_or(0) / 4;
  const Seconds interval =
      oom_tracker_.has_open_event() || shm_is_filling ? update_interval / 5 : update_interval;
  next_update_ = now + std::min(now / 8, interval);
}

void ExitEvidence::add(ProbeMessage& message) {
  if (message.failure) add_descriptor_use(message.pid, *message.failure);
  if (message.pid != job_) return;
  job_has_raised_ = job_has_raised_ || (message.failure && !message.failure->in_cell);
  job_has_shut_down_ = job_has_shut_down_ || message.event == "exit";
}

Ending ExitEvidence::observed_ending() const {
  if (job_has_raised_) return {.outcome = Outcome::exited, .exit_code = 1};
  // A process shows its signal until its parent reaps it, which Jupyter does only every few
  // seconds.
  const auto exits = oom_tracker_.exits();
  const auto own =
      std::ranges::find(exits, job_, [](const ProcessExit& exit) { return exit.process.pid; });
  const auto signal = own == exits.end() ? std::nullopt : own->signal;
  if (job_has_shut_down_ || signal == 0) return {.outcome = Outcome::exited};
  return {.outcome = Outcome::killed, .signal = signal};
}

void ExitEvidence::add_descriptor_use(Pid pid, ExceptionInfo& exception) {
  read_dev_shm();
  read_commit();
  const auto open = Process(pid).descriptor_count();
  const auto limit = Process(pid).descriptor_limit();
  exception.descriptors.reset();
  if (!open || !limit) return;
  // Unwinding the exception has closed some descriptors, so an earlier count may be higher.
  const auto& before = recent_.descriptors;
  const std::int64_t earlier_count = before && before->pid == pid ? before->open : 0;
  exception.descriptors = {pid, std::max(*open, earlier_count), *limit};
}

Outcome ExitEvidence::conclude(Ending ending) {
  read_dev_shm();
  oom_tracker_.conclude(ending);
  ExitConditions conditions = recent_;
  conditions.time = run_log_.now();
  conditions.other_kills = oom_tracker_.other_kills();
  if (descriptors_time_ < conditions.time - recent_period) conditions.descriptors.reset();
  for (const ProcessExit& exit : oom_tracker_.exits()) {
    if (exit.time < run_log_.now() - recent_period) continue;
    if (exit.process.pid == job_) conditions.time = exit.time;
    if (exit.signal == sigbus && !conditions.bus_error) conditions.bus_error = exit.process;
  }

  const bool succeeded = ending.exit_code == 0 || ending.outcome == Outcome::running;
  if (succeeded && conditions.other_kills == 0) return ending.outcome;
  ending.time = conditions.time;
  const bool ended_by_itself = !was_ended_by_lowtide(ending) && !succeeded;
  if (ended_by_itself && classify_outcome(run_log_.summary(), ending) == ending.outcome)
    search_journal(conditions);
  run_log_.recorder().write(conditions);
  return classify_outcome(run_log_.summary(), ending);
}

/// A segment with no name vanishes with its process, so the highest recent reading is kept.
void ExitEvidence::read_dev_shm() {
  const auto shm = sampler_.machine_and_limits().machine().shared_memory_space();
  if (!shm || shm->size == 0) return;
  const Seconds now = run_log_.now();
  const Bytes recent_max = recent_.dev_shm_last.value_or(0);
  recent_.dev_shm_size = shm->size;
  if (shm->used < recent_max && now < recent_.dev_shm_time + recent_period) return;
  recent_.dev_shm_last = shm->used;
  recent_.dev_shm_time = now;
}

/// A process's commit is released as it fails, so the highest recent reading is kept.
void ExitEvidence::read_commit() {
  if (!sampler_.machine_and_limits().memory().commit) return;
  const auto commit = sampler_.machine_and_limits().machine().memory().commit;
  const Seconds now = run_log_.now();
  const auto& kept = recent_.commit;
  if (!commit || (kept && commit->charge < kept->charge && now < commit_time_ + recent_period)) {
    return;
  }
  CommitUse use{commit->charge, commit->limit, commit->max_limit};
  for (const auto& [pid, process] : sampler_.tree().processes()) {
    use.job = sum_known(use.job, process.handle.memory().value_or(process.memory).commit);
  }
  recent_.commit = use;
  commit_time_ = now;
}

void ExitEvidence::read_descriptors() {
  const TrackedProcesses& processes = sampler_.tree().processes();
  const auto fullest = std::ranges::max_element(
      processes, {}, [](const auto& entry) { return entry.second.descriptors; });
  if (fullest == processes.end()) return;
  const Pid pid = fullest->first;
  const auto open = fullest->second.descriptors.value_or(0);
  if (open < min_notable_descriptors) return;
  if (pid != last_counted_.pid || open != last_counted_.open) {
    const auto limit = Process(pid).descriptor_limit();
    if (!limit) return;
    last_counted_ = {pid, open, *limit};
  }
  const Seconds now = run_log_.now();
  auto& kept = recent_.descriptors;
  if (kept && fraction_used(*kept) > fraction_used(last_counted_) &&
      now < descriptors_time_ + recent_period) {
    return;
  }
  kept = last_counted_;
  descriptors_time_ = now;
}

/// systemd-oomd and earlyoom send ordinary signals, and leave no other trace.
void ExitEvidence::search_journal(ExitConditions& conditions) {
  const TextMap& system = run_log_.summary().header.system;
  if (!system.contains("boot_id")) return;
  const auto unix_time = static_cast<Seconds>(std::time(nullptr));
  const Seconds span = std::min(run_log_.now(), journal_period) + 1;
  const auto logged = read_journal_kills(system.at("boot_id"), unix_time - span,
                                         unix_time + journalctl_timeout, journalctl_timeout);
  conditions.journal = logged.has_value();
  if (!logged) return;
  for (const OomKill& kill : kills_by_daemons(*logged, oom_tracker_.exits())) {
    if (kill.time >= run_log_.now() - journal_period) run_log_.recorder().write(kill);
  }
}

}  // namespace lowtide
