#include "monitor/summary/run_summary.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "monitor/diagnose/verdict.h"

namespace lowtide {
namespace {

constexpr std::size_t most_processes = 512;
constexpr std::size_t most_texts = 64;
constexpr std::size_t most_attempts = 10'000;
constexpr std::size_t most_mappings = 256;
constexpr Seconds longest_imports = 30;

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

}  // namespace

void RunSummary::add(const Record& record) {
  std::visit(Overloaded{
                 [&](const Header& first) { begin_attempt(first); },
                 [&](const Versions& more) {
                   for (const auto& [name, version] : more.versions) {
                     if (versions.size() < most_texts) versions[name] = version;
                   }
                 },
                 [&](const Limit& changed) { limit = changed; },
                 [&](const Notice& notice) {
                   if (notices.size() < most_texts) notices.push_back(notice.text);
                 },
                 [&](const Sample& sample) { add_sample(sample); },
                 [&](const ProcessSample& process) { add_process(process); },
                 [&](const GpuSample& gpu) { gpus[gpu.uuid] = gpu; },
                 [&](const ProbeMessage& message) {  // samples carry what else these add up to
                   if (message.gpu_oom && !gpu_oom) gpu_oom = message;
                   actions.add(message);
                   clues.add(message);
                   if (message.event == "exit") files.retire(message.pid);
                 },
                 [&](const Census& census) { censuses.add(census); },
                 [&](const Alarm& alarm) { actions.alarm = alarm; },
                 [&](const Lookout& lookout) { clues.lookout = lookout; },
                 [&](const OomKill& kill) { clues.add(kill); },
                 [&](const Inquest& inquest) { clues.inquest = inquest; },
                 [&](const Ending& end) { ending = end; },
             },
             record);
}

void RunSummary::begin_attempt(const Header& first) {
  if (first.restarts) {
    Attempt last_one = Attempt::of(*this);
    last_one.findings = diagnose_last_attempt(*this).findings;
    RunSummary next(most_epochs_);
    next.earlier = std::move(earlier);
    if (next.earlier.size() >= most_attempts) next.earlier.pop_back();
    next.earlier.push_back(std::move(last_one));
    next.notices = std::move(notices);
    next.versions = std::move(versions);
    *this = std::move(next);
  }
  header = first;
}

Seconds RunSummary::duration() const {
  return std::max(ending.time, last ? last->time : 0);
}

std::int64_t RunSummary::count_of(const std::string& phase) const {
  return counts && counts->contains(phase) ? counts->at(phase) : 0;
}

bool RunSummary::is_short_of_memory() const {
  return ending.outcome == Outcome::over_limit || ending.outcome == Outcome::oom_killed ||
         actions.alarm || gpu_oom || (peak && limit && peak->bytes >= limit->bytes / 10 * 9);
}

std::span<const Row> RunSummary::epochs() const {
  const auto end = std::ranges::upper_bound(epochs_, count_of("epoch"), {}, &Row::epoch);
  return {epochs_.begin(), end};
}

void RunSummary::add_sample(const Sample& sample) {
  if (sample.counts) counts = sample.counts;
  ranks.add(sample, sample.steps > steps);
  note_progress(sample);
  note_epoch(sample);
  timeline.add(sample);
  clues.add(sample);
  if (sample.peak > (peak ? peak->bytes : 0)) {
    peak = Peak{sample.peak, sample.time, sample.peak_place.value_or(sample.place)};
  }
  gpu_peak = greater(gpu_peak, greater(sample.gpu, sample.gpu_peak));
  if (sample.rss == 0) return;  // the job is gone, and that is no reading of its size
  swap_peak = greater(swap_peak, sample.swap);
  file_peak = greater(file_peak, sample.file);
  last = sample;
  peaks.add(sample);
  files.add(sample);
  Row row = Row::of(sample);
  if (row.complete) by_epoch.add(static_cast<double>(row.epoch), row);
  row.peak = sample.peak;
  by_time.add(row.time, row);
}

void RunSummary::note_progress(const Sample& sample) {
  if (sample.steps.value_or(0) > steps.value_or(0)) {
    if (!last_step) {
      start_up_end = sample.time;
      files.begin_training();
    }
    last_step = sample.time;
  }
  if (sample.steps) steps = sample.steps;
  // With no steps to go by, start-up is over when libraries stop being mapped, or workers start.
  const bool is_starting = sample.file > file_peak.value_or(0) + MiB || sample.worker_count;
  if (!last_step && is_starting && sample.time < longest_imports && !has_had_workers_) {
    start_up_end = sample.time;
    if (mappings.size() < most_mappings) mappings.push_back(sample.time);
    files.note_libraries();
  }
  has_had_workers_ = has_had_workers_ || sample.worker_count;
  if (sample.ended == "epoch" && first_epoch_ends.size() < 2)
    first_epoch_ends.push_back(sample.time);
}

void RunSummary::note_epoch(const Sample& sample) {
  const auto number = sample.place.epoch;
  // A pass that looked like an epoch turned out not to be one.
  while (!epochs_.empty() && epochs_.back().epoch > number) {
    const Bytes its_peak = epochs_.back().peak;
    epochs_.pop_back();
    if (!epochs_.empty()) epochs_.back().peak = std::max(epochs_.back().peak, its_peak);
  }
  if (number > 0 && sample.rss > 0) {
    const bool training = sample.place.phase == "epoch" || sample.ended == "epoch";
    if (epochs_.empty() || epochs_.back().epoch < number) {
      if (!epochs_.empty() && (epochs_.back().epoch - 1) % epoch_stride_ != 0) epochs_.pop_back();
      epochs_.push_back(Row::of(sample));
    } else if (Row& row = epochs_.back(); training && !row.complete) {
      const Bytes so_far = row.peak;
      row = Row::of(sample);
      row.peak = std::max(row.peak, so_far);
    }
  }
  const auto peak_epoch = sample.peak_place.value_or(sample.place).epoch;
  const auto row = std::ranges::lower_bound(epochs_, peak_epoch, {}, &Row::epoch);
  if (row != epochs_.end() && row->epoch == peak_epoch)
    row->peak = std::max(row->peak, sample.peak);

  if (epochs_.size() > most_epochs_) {
    epoch_stride_ *= 2;
    std::erase_if(epochs_, [&](const Row& old) {
      return old.epoch != number && (old.epoch - 1) % epoch_stride_ != 0;
    });
  }
}

void RunSummary::add_process(const ProcessSample& process) {
  files.add(process);
  ProcessSample& known = processes[process.pid];
  const ProcessSample before = std::exchange(known, process);
  if (!known.pss && !before.gone) {
    known.pss = before.pss;
    known.uss = before.uss;
  }
  if (processes.size() > most_processes) {
    processes.erase(std::ranges::min_element(processes, {}, [](const auto& entry) {
      const ProcessSample& one = entry.second;
      return std::tuple(!one.gone, one.role == Role::trainer, one.rss.total());
    }));
  }
}

}  // namespace lowtide
