#include "monitor/summary/run_summary.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "monitor/summary/activity.h"

namespace lowtide {
namespace {

constexpr std::size_t max_summarized_processes = 512;
constexpr std::size_t max_texts = 64;  // versions, and notices
constexpr std::size_t max_earlier_attempts = 10'000;
constexpr std::size_t max_library_loads = 256;
constexpr std::size_t max_gpus = 256;
constexpr Bytes max_rise_in_start_up = 64 * MiB;
constexpr Seconds max_import_time = 30;
constexpr Seconds max_pause_in_set_up = 10;
constexpr std::size_t max_recent_samples = 12;  // in a job with no steps, some are of tear-down

CompactSample sample_of(const RankUsage& rank, const Sample& sample) {
  return {.time = sample.time,
          .epoch = sample.place.epoch,
          .is_epoch_end = sample.ended == "epoch",
          .usage = {.trainer = rank.trainer, .workers = rank.workers, .shared = rank.shared},
          .gpu = rank.gpu,
          .gpu_allocated = rank.gpu_allocated,
          .worker_count = rank.worker_count};
}

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

}  // namespace

const CompactSample& RankHistory::level() const {
  return *std::ranges::max_element(recent, {}, [](const CompactSample& sample) {
    return std::pair(sample.worker_count > 0, sample.usage.total());
  });
}

void RunSummary::add(const Record& record) {
  std::visit(Overloaded{
                 [&](const Header& next_header) { begin_attempt(next_header); },
                 [&](const Versions& update) {
                   for (const auto& [name, version] : update.versions) {
                     if (versions.size() < max_texts) versions[name] = version;
                   }
                 },
                 [&](const MemoryLimit& changed) { limit = changed; },
                 [&](const Notice& notice) {
                   if (notices.size() < max_texts) notices.push_back(notice.text);
                 },
                 [&](const Sample& sample) { add_sample(sample); },
                 [&](const ProcessSample& process) { add_process(process); },
                 [&](const GpuSample& card) {
                   if (gpus.size() >= max_gpus && !gpus.contains(card.uuid)) return;
                   GpuSample& known = gpus[card.uuid];
                   if (card.job || !known.job) known = card;  // still the job's after its exit
                 },
                 [&](const GpuResidence& residence) { gpu_spill.add(residence); },
                 [&](const GpuAccount& account) { gpu.add(account); },
                 [&](const ProbeMessage& message) {  // its counts and sizes come in samples
                   if (message.gpu_oom && !gpu_oom) gpu_oom = message;
                   if (message.inventory) inventory = message.inventory;
                   cells.add(message, last_step);
                   gpu.add(message);
                   if (message.simulation) add_simulation(message.pid, *message.simulation);
                   marks_validation_ = marks_validation_ || message.marks_validation;
                   actions.add(message);
                   inputs.add(message);
                   large_inputs.add(message);
                   peaks.add(message);
                   ending_records.add(message);
                   if (message.event != "exit") return;
                   files.mark_exiting(message.pid);
                   last_exit_ = message.time;
                 },
                 [&](const Census& census) { add_census(census); },
                 [&](const SourceLine& line) {
                   if (source_lines.size() < max_source_lines) {
                     source_lines.emplace(line.location, line.text);
                   }
                 },
                 [&](const Height& height) { add_height(height); },
                 [&](const Alarm& alarm) {
                   actions.alarm = alarm;
                   peaks.begin_rescue();
                 },
                 [&](const OomSources& oom_sources) { ending_records.oom_sources = oom_sources; },
                 [&](const OomKill& kill) { ending_records.add(kill); },
                 [&](const ExitConditions& exit_conditions) {
                   ending_records.exit_conditions = exit_conditions;
                 },
                 [&](const Ending& end) { ending = end; },
             },
             record);
}

void RunSummary::add_census(Census census) {
  if (census.holdings.steps == 0 && !trains() && count_of("epoch") == 0) census.epoch = 0;
  if (is_own_line_idle(census.holdings.stack)) census.holdings.line.reset();
  // A load that reaches no new height is set-up too, if the job has kept nothing from earlier work.
  if (!last_step && census.holdings.moment == "load" &&
      is_setting_up({.stack = census.holdings.stack})) {
    const auto samples = by_time.samples();
    const auto start = std::ranges::lower_bound(samples, start_up_end, {}, &CompactSample::time);
    if (start != samples.end() &&
        census.level - census.rise <= start->usage.total() + max_rise_in_start_up) {
      set_up_end = start_up_end = census.time;
      risen_in_work_ = 0;
      censuses.restart_series(census.pid);
    }
  }
  if (!last_step && census.holdings.origin && census.holdings.origin->builds_model &&
      census.time - set_up_end < max_pause_in_set_up) {
    set_up_end = start_up_end = census.time;
    risen_in_work_ = 0;
  }
  censuses.add(census);
}

/// Until a step is seen, imports and the building of a model count as start-up, however long they
/// take. That ends once the job's memory has grown in other work.
void RunSummary::add_height(const Height& height) {
  const auto known = censuses.heights().find(height.pid);
  const Bytes rise =
      known == censuses.heights().end() ? 0 : height.level - known->second.back().level;
  censuses.add(height);
  if (height.importing) files.mark_importing(height.pid);
  if (last_step) return;
  if (!is_setting_up(height)) {
    risen_in_work_ = std::min(risen_in_work_ + std::max<Bytes>(rise, 0), max_bytes);
  } else if (risen_in_work_ <= std::max(height.level / 4, max_rise_in_start_up)) {
    set_up_end = height.time;
    start_up_end = std::max(start_up_end, height.time);
    risen_in_work_ = 0;
    censuses.restart_series(height.pid);
  }
}

Wording RunSummary::wording() const {
  return {.trains = trains(),
          .has_epochs = trains() || !counts || count_of("epoch") > 0,
          .has_validations = trains() || !counts || marks_validation_,
          .is_notebook = header.notebook,
          .os = header.os};
}

void RunSummary::add_simulation(Pid pid, const Simulation& latest) {
  if (simulations_.size() < max_ranks || simulations_.contains(pid)) simulations_[pid] = latest;
  simulation = {};
  for (const Simulation& one : std::views::values(simulations_)) {
    if (one.unusable_torch) simulation.unusable_torch = one.unusable_torch;
    if (one.idle_optimizer) simulation.idle_optimizer = one.idle_optimizer;
    simulation.updates = std::max(simulation.updates, one.updates);
    simulation.irregular |= one.irregular;
    simulation.growth = max_known(simulation.growth, one.growth);
    simulation.communicators = std::max(simulation.communicators, one.communicators);
    for (const Doubt& doubt : one.doubts) {
      if (std::ranges::count(simulation.doubts, doubt) == 0) simulation.doubts.push_back(doubt);
    }
  }
}

void RunSummary::begin_attempt(const Header& next_header) {
  if (next_header.restarts) {
    if (earlier_attempts.size() >= max_earlier_attempts) earlier_attempts.pop_back();
    earlier_attempts.push_back(last_attempt());
    RunSummary next(max_epochs_);
    next.earlier_attempts = std::move(earlier_attempts);
    next.notices = std::move(notices);
    next.versions = std::move(versions);
    *this = std::move(next);
  }
  header = next_header;
}

Attempt RunSummary::last_attempt() const {
  return {.started = header.started,
          .ending = ending,
          .duration = duration(),
          .peak = peak ? std::optional(peak->bytes) : std::nullopt,
          .steps = steps,
          .counts = counts,
          .actions = actions,
          .rescue_folder = header.folder.value_or("rescue"),
          .may_rescue = header.folder.has_value(),
          .os = header.os};
}

std::vector<Fix> RunSummary::all_fixes() const {
  std::vector<Fix> totals;
  for (const Attempt& attempt : earlier_attempts) add_fixes(totals, attempt.actions.fixes());
  add_fixes(totals, actions.fixes());
  return totals;
}

Seconds RunSummary::duration() const {
  return std::max(ending.time, last_sample ? last_sample->time : 0);
}

Seconds RunSummary::end_of_work() const {
  const bool has_shut_down = ending.outcome == Outcome::exited && last_exit_ > duration() / 2 &&
                             last_exit_ > last_step.value_or(0);
  return has_shut_down ? last_exit_ : duration();
}

std::int64_t RunSummary::count_of(const std::string& phase) const {
  return counts && counts->contains(phase) ? counts->at(phase) : 0;
}

bool RunSummary::ran_out_of_ram() const {
  return ending.outcome == Outcome::over_limit || ending.outcome == Outcome::oom_killed;
}

bool RunSummary::is_short_of_ram() const {
  return ran_out_of_ram() || actions.alarm ||
         (peak && limit && peak->bytes >= limit->bytes / 10 * 9);
}

std::optional<Bytes> RunSummary::gpu_capacity() const {
  std::optional<Bytes> capacity;
  for (const GpuSample& card : std::views::values(gpus)) {
    if (card.job > 0 || gpus.size() == 1) capacity = sum_known(capacity, card.total);
  }
  return capacity;
}

std::span<const CompactSample> RunSummary::epochs() const {
  const auto end = std::ranges::upper_bound(epochs_, count_of("epoch"), {}, &CompactSample::epoch);
  return {epochs_.begin(), end};
}

void RunSummary::add_sample(const Sample& sample) {
  if (sample.counts) counts = sample.counts;
  track_ranks(sample);  // before `steps` is updated
  track_progress(sample);
  track_epoch(sample);
  timeline.add(sample);
  ending_records.add(sample);
  if (sample.peak > (peak ? peak->bytes : 0)) {
    peak = Peak{sample.peak, sample.time, sample.peak_place.value_or(sample.place)};
  }
  gpu.add(sample);
  if (sample.rss == 0) return;  // the job has exited, so the sample says nothing of its size
  commit_peak = max_known(commit_peak, sample.commit);
  swap_peak = max_known(swap_peak, sample.swap);
  file_peak = max_known(file_peak, sample.file);
  last_sample = sample;
  peaks.add(sample);
  files.add(sample);
  auto compact = CompactSample::of(sample);
  if (compact.is_epoch_end) by_epoch.add(static_cast<double>(compact.epoch), compact);
  compact.peak = sample.peak;
  by_time.add(compact.time, compact);
}

void RunSummary::track_progress(const Sample& sample) {
  if (sample.steps.value_or(0) > steps.value_or(0)) {
    if (!last_step) {
      start_up_end = sample.time;
      files.begin_training();
    }
    last_step = sample.time;
  }
  if (sample.steps) steps = sample.steps;
  // Until a step is seen, start-up is taken to end when libraries stop being mapped, or workers
  // start.
  const bool is_starting = sample.file > file_peak.value_or(0) + MiB || sample.worker_count;
  if (!last_step && is_starting && sample.time < max_import_time && !has_had_workers) {
    // A job that has grown in its work is mapping its data, or running code for the first time.
    if (sample.worker_count || risen_in_work_ <= max_rise_in_start_up) start_up_end = sample.time;
    if (library_load_times.size() < max_library_loads) library_load_times.push_back(sample.time);
    files.reset_mapped();
  }
  has_had_workers = has_had_workers || sample.worker_count;
  if (sample.ended == "epoch" && first_epoch_ends.size() < 2)
    first_epoch_ends.push_back(sample.time);
}

void RunSummary::track_ranks(const Sample& sample) {
  has_stepped_ = has_stepped_ || sample.steps > steps;
  if (sample.ranks.empty()) return;
  const bool is_paused = interrupts_training(sample.place.phase.value_or(""));
  const bool is_training =
      (std::exchange(has_stepped_, false) && !is_paused) || sample.steps.value_or(0) == 0;
  for (const RankUsage& rank : sample.ranks) {
    if (ranks.size() >= max_ranks && !ranks.contains(rank.rank)) continue;
    RankHistory& history = ranks[rank.rank];
    const CompactSample own = sample_of(rank, sample);
    if (own.is_epoch_end) history.by_epoch.add(static_cast<double>(own.epoch), own);
    history.by_time.add(own.time, own);
    if (is_training || history.recent.empty()) history.recent.push_back(own);
    if (history.recent.size() > max_recent_samples) history.recent.pop_front();
  }
}

void RunSummary::track_epoch(const Sample& sample) {
  const auto number = sample.place.epoch;
  // The count falls when a pass over a loader that looked like an epoch turns out not to be one.
  while (!epochs_.empty() && epochs_.back().epoch > number) {
    const Bytes dropped_peak = epochs_.back().peak;
    epochs_.pop_back();
    if (!epochs_.empty()) epochs_.back().peak = std::max(epochs_.back().peak, dropped_peak);
  }
  if (number > 0 && sample.rss > 0) {
    const bool is_training = sample.place.phase == "epoch" || sample.ended == "epoch";
    if (epochs_.empty() || epochs_.back().epoch < number) {
      if (!epochs_.empty() && (epochs_.back().epoch - 1) % epoch_stride_ != 0) epochs_.pop_back();
      epochs_.push_back(CompactSample::of(sample));
    } else if (CompactSample& kept = epochs_.back(); is_training && !kept.is_epoch_end) {
      const Bytes peak_so_far = kept.peak;
      kept = CompactSample::of(sample);
      kept.peak = std::max(kept.peak, peak_so_far);
    }
  }
  const auto peak_epoch = sample.peak_place.value_or(sample.place).epoch;
  const auto kept = std::ranges::lower_bound(epochs_, peak_epoch, {}, &CompactSample::epoch);
  if (kept != epochs_.end() && kept->epoch == peak_epoch)
    kept->peak = std::max(kept->peak, sample.peak);

  if (epochs_.size() > max_epochs_) {
    epoch_stride_ *= 2;
    std::erase_if(epochs_, [&](const CompactSample& old) {
      return old.epoch != number && (old.epoch - 1) % epoch_stride_ != 0;
    });
  }
}

void RunSummary::add_process(const ProcessSample& process) {
  files.add(process);
  ProcessSample& known = processes[process.pid];
  const ProcessSample before = std::exchange(known, process);
  // Only a page scan gives PSS and USS, so keep the last ones unless the pid was reused.
  if (!known.pss && !before.gone) {
    known.pss = before.pss;
    known.uss = before.uss;
  }
  if (processes.size() > max_summarized_processes) {
    processes.erase(std::ranges::min_element(processes, {}, [](const auto& entry) {
      const ProcessSample& one = entry.second;
      return std::tuple(!one.gone, one.role == Role::trainer, one.rss.total());
    }));
  }
}

}  // namespace lowtide
