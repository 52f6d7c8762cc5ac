#include "monitor/supervise/exit_evidence.h"

#include <algorithm>
#include <csignal>
#include <ctime>

#include "monitor/summary/outcome.h"
#include "platform/linux/system_journal.h"

namespace lowtide {
namespace {

constexpr Seconds look_interval = 0.25;
constexpr Seconds last_seconds = 10;  // a loader takes five to miss its worker
constexpr Seconds journal_span = 60;
constexpr Seconds patience_with_journal = 2;
constexpr std::int64_t few_descriptors = 16;

double share_of(const DescriptorUse& use) {
  return static_cast<double>(use.open) / static_cast<double>(std::max<std::int64_t>(use.limit, 1));
}

}  // namespace

ExitEvidence::ExitEvidence(const fs::path& root, Pid job, Sampler& sampler, Journal& journal)
    : root_(root),
      job_(job),
      sampler_(sampler),
      journal_(journal),
      ooms_(root, job, sampler, journal) {
  read_dev_shm();
  so_far_.dev_shm_first = so_far_.dev_shm_last;
}

void ExitEvidence::look() {
  const Seconds now = journal_.now();
  if (now < next_look_ && !sampler_.has_departures()) return;
  read_dev_shm();
  read_descriptors();
  ooms_.look();
  const bool shm_is_filling = so_far_.dev_shm_last > so_far_.dev_shm_size.value_or(0) / 4;
  const Seconds interval = ooms_.is_busy() || shm_is_filling ? look_interval / 5 : look_interval;
  next_look_ = now + std::min(now / 8, interval);
}

void ExitEvidence::examine(Pid pid, Failure& failure) {
  read_dev_shm();
  const auto open = numbered_entries(host::process_folder(root_, pid) / "fd");
  const auto limit = host::read_descriptor_limit(root_, pid);
  failure.descriptors.reset();
  if (!open || !limit) return;
  // Unwinding has closed some.
  const auto& before = so_far_.descriptors;
  const std::int64_t most = before && before->pid == pid ? before->open : 0;
  failure.descriptors = {pid, std::max<std::int64_t>(std::ssize(*open), most), *limit};
}

Outcome ExitEvidence::conclude(Ending ending) {
  read_dev_shm();
  ooms_.conclude(ending);
  Inquest inquest = so_far_;
  inquest.time = journal_.now();
  inquest.other_kills = ooms_.other_kills();
  if (descriptors_time_ < inquest.time - last_seconds) inquest.descriptors.reset();
  for (const ProcessExit& departure : ooms_.departures()) {
    if (departure.time < journal_.now() - last_seconds) continue;
    if (departure.process.pid == job_) inquest.time = departure.time;
    if (departure.signal == SIGBUS && !inquest.bus_error) inquest.bus_error = departure.process;
  }

  const bool went_well = ending.exit_code == 0 || ending.outcome == Outcome::running;
  if (went_well && inquest.other_kills == 0) return ending.outcome;
  ending.time = inquest.time;
  const bool ended_by_itself = !was_ended_by_lowtide(ending) && !went_well;
  if (ended_by_itself && settle(journal_.summary(), ending) == ending.outcome) ask_journal(inquest);
  journal_.recorder().write(inquest);
  return settle(journal_.summary(), ending);
}

/// A segment with no name vanishes with its process, so the highest recent reading is kept.
void ExitEvidence::read_dev_shm() {
  const auto shm = sampler_.surroundings().machine().dev_shm();
  if (!shm || shm->size == 0) return;
  const Seconds now = journal_.now();
  const Bytes high = so_far_.dev_shm_last.value_or(0);
  so_far_.dev_shm_size = shm->size;
  if (shm->used < high && now < so_far_.dev_shm_time + last_seconds) return;
  so_far_.dev_shm_last = shm->used;
  so_far_.dev_shm_time = now;
}

void ExitEvidence::read_descriptors() {
  const Members& members = sampler_.tree().members();
  const auto fullest = std::ranges::max_element(
      members, {}, [](const auto& entry) { return entry.second.descriptors; });
  if (fullest == members.end()) return;
  const Pid pid = fullest->first;
  const auto open = fullest->second.descriptors.value_or(0);
  if (open < few_descriptors) return;
  if (pid != last_counted_.pid || open != last_counted_.open) {
    const auto limit = host::read_descriptor_limit(root_, pid);
    if (!limit) return;
    last_counted_ = {pid, open, *limit};
  }
  const Seconds now = journal_.now();
  auto& kept = so_far_.descriptors;
  if (kept && share_of(*kept) > share_of(last_counted_) && now < descriptors_time_ + last_seconds) {
    return;
  }
  kept = last_counted_;
  descriptors_time_ = now;
}

/// systemd-oomd and earlyoom send ordinary signals, and leave no other trace.
void ExitEvidence::ask_journal(Inquest& inquest) {
  const TextMap& system = journal_.summary().header.system;
  if (!system.contains("boot_id")) return;
  const auto clock = static_cast<Seconds>(std::time(nullptr));
  const Seconds span = std::min(journal_.now(), journal_span) + 1;
  const auto logged = host::read_journal(system.at("boot_id"), clock - span,
                                         clock + patience_with_journal, patience_with_journal);
  inquest.journal = logged.has_value();
  if (!logged) return;
  for (const OomKill& kill : kills_by_daemons(*logged, ooms_.departures())) {
    if (kill.time >= journal_.now() - journal_span) journal_.recorder().write(kill);
  }
}

}  // namespace lowtide
