#include "monitor/supervise/exit_evidence.h"

#include <algorithm>
#include <ctime>

#include "monitor/summary/outcome.h"
#include "platform/oom_kills.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

constexpr Seconds update_interval = 0.25;
constexpr Seconds recent_period = 10;  // a loader takes five to notice a dead worker
constexpr Seconds journal_period = 60;
constexpr Seconds journalctl_timeout = 2;
constexpr std::int64_t min_notable_descriptors = 16;

double fraction_used(const DescriptorUse& use) {
  return static_cast<double>(use.open) / static_cast<double>(std::max<std::int64_t>(use.limit, 1));
}

}  // namespace

ExitEvidence::ExitEvidence(const Process& job, Sampler& sampler, RunLog& run_log)
    : job_(job.pid()), sampler_(sampler), run_log_(run_log), oom_tracker_(job, sampler, run_log) {
  read_dev_shm();
  recent_.dev_shm_first = recent_.dev_shm_last;
}

void ExitEvidence::update() {
  const Seconds now = run_log_.now();
  if (now < next_update_ && !sampler_.has_exits()) return;
  read_dev_shm();
  read_descriptors();
  oom_tracker_.update();
  const bool shm_is_filling = recent_.dev_shm_last > recent_.dev_shm_size.value_or(0) / 4;
  const Seconds interval =
      oom_tracker_.has_open_event() || shm_is_filling ? update_interval / 5 : update_interval;
  next_update_ = now + std::min(now / 8, interval);
}

void ExitEvidence::add_descriptor_use(Pid pid, ExceptionInfo& exception) {
  read_dev_shm();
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
  const auto shm = sampler_.limits_and_gpus().machine().shared_memory_space();
  if (!shm || shm->size == 0) return;
  const Seconds now = run_log_.now();
  const Bytes recent_max = recent_.dev_shm_last.value_or(0);
  recent_.dev_shm_size = shm->size;
  if (shm->used < recent_max && now < recent_.dev_shm_time + recent_period) return;
  recent_.dev_shm_last = shm->used;
  recent_.dev_shm_time = now;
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
