#include "monitor/sampling/sampler.h"

#include <algorithm>

#include "monitor/recording/secrets.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr Seconds tick_interval = 0.07;  // so that any spike of 100 ms is seen
constexpr Seconds status_poll_interval = 2;
constexpr Seconds reserved_for_leader = 0.4;  // of the message budget
constexpr Seconds min_snapshot_interval = 2;
constexpr Seconds max_snapshot_interval = 60;
constexpr std::size_t max_pending_samples = 64;
constexpr Seconds max_pending_time = 2;

/// Short at first, so that a job of a few milliseconds is measured too.
Seconds ramped_interval(Seconds now, Seconds usual) {
  return std::clamp(now / 4, usual / 40, usual);
}

/// Runs `work` and charges its CPU time, unless less than `reserve` is left. True if it ran.
template <typename Work>
bool run_within(TokenBucket& budget, Seconds now, Work work, Seconds reserve = 0) {
  if (!budget.allows(reserve, now)) return false;
  const auto stopwatch = Stopwatch::cpu();
  work();
  budget.spend(stopwatch.elapsed(), now);
  return true;
}

ProcessSample sample_of(const TrackedProcess& process, Seconds now) {
  return {.time = now,
          .pid = process.handle.pid(),
          .parent = process.info.parent,
          .name = mask_name(process.info.name),
          .role = process.role,
          .rank = process.rank,
          .rss = process.memory.rss,
          .high_water = process.memory.high_water > 0 ? process.memory.high_water : std::nullopt,
          .swap = process.memory.swap,
          .descriptors = process.descriptors,
          .gpu = process.gpu,
          .transferred = process.io.transferred,
          .stored = process.io.stored};
}

}  // namespace

Sampler::Sampler(ProcessTree tree, const Process& job, std::optional<Bytes> user_limit,
                 RunLog& run_log)
    : run_log_(run_log),
      tree_(std::move(tree)),
      machine_and_limits_(job, user_limit, run_log),
      shared_memory_(tree_.processes(), machine_and_limits_.memory()),
      gpus_(tree_.processes(), progress_, run_log) {}

Seconds Sampler::advance() {
  const Seconds now = run_log_.now();
  if (now >= next_tick_) {
    next_tick_ = now + ramped_interval(now, tick_interval);
    if (now < near_oom_until_) {
      tick();
    } else if (!run_within(tick_budget_, now, [this] { tick(); }) &&
               machine_and_limits_.has_memory_jumped()) {
      // A large job exhausts the tick budget, but its spikes must still be seen.
      run_within(memory_jump_budget_, now, [this] { tick(); });
    }
    gpus_.collect();
    if (now >= next_status_poll_) {
      next_status_poll_ = now + ramped_interval(now, status_poll_interval);
      run_within(limits_budget_, now,
                 [this] { machine_and_limits_.refresh_status(tree_.processes()); });
      run_log_.check_write_error();
      run_within(status_poll_budget_, now, [this] { poll_status(); });
      gpus_.request_reading();
    }
    start_page_scan_if_due(false);
    const bool is_urgent = is_near_oom(now);
    if (is_urgent) near_oom_until_ = now + 1;
    if (is_urgent || now >= next_sample_) {
      next_sample_ = now + std::min(Recorder::max_sample_interval(now), status_poll_interval);
      submit(take_sample(), is_urgent ? Recorder::Reason::urgent : Recorder::Reason::routine);
    }
  }
  if (page_scan_) advance_page_scan();
  return page_scan_ ? 0 : next_tick_ - run_log_.now();
}

bool Sampler::handle_message(ProbeMessage message) {
  if (!tree_.processes().contains(message.pid)) discover_processes();
  if (!tree_.processes().contains(message.pid)) return false;
  message.time = run_log_.now();
  run_log_.record_versions(std::exchange(message.versions, {}));
  if (message.fault) run_log_.notice("the probe switched itself off: " + *message.fault);
  if (const auto text = std::exchange(message.notice, {})) run_log_.notice(*text);

  if (message.inventory) message.inventory->time = message.time;
  message.height.reset();  // the watcher records it apart
  if (auto account = std::exchange(message.gpu_account, {})) {
    record_gpu_account(message, std::move(*account));
  }

  // Reading every process for every message would cost the square of their number.
  const ProbeMessage* leader = progress_.leader();
  const bool may_be_leader =
      message.role == Role::trainer &&
      (leader == nullptr || leader->pid == message.pid || leader->role != Role::trainer);
  const bool is_small = tree_.processes().size() <= max_small_job_processes;
  const auto read_all = [&] { apply_message(message, true); };
  const Seconds reserve = may_be_leader ? 0 : reserved_for_leader;
  if (is_small || !run_within(message_budget_, message.time, read_all, reserve)) {
    apply_message(message, is_small);
  }
  return true;
}

void Sampler::record_gpu_account(const ProbeMessage& message, GpuAccount account) {
  account.time = message.time;
  account.pid = message.pid;
  account.rank = message.rank;
  if (!account.phase) account.phase = message.phase;  // the probe names only the set-up
  account.epoch = place_.epoch;
  account.steps = message.steps;
  gpus_.add_to(account);
  run_log_.recorder().offer_gpu_detail(account, message.time, account.moment == GpuMoment::oom);
}

void Sampler::record_message(ProbeMessage message) {
  const ProbeMessage* previous = progress_.message_of(message.pid);
  Recorder& recorder = run_log_.recorder();
  const bool is_exit = message.event == "exit";
  message.gpus.clear();
  if (!is_exit && previous != nullptr && previous->gpu_peaks == message.gpu_peaks) {
    message.gpu_peaks.clear();
  }
  if (message.gpu_oom || message.inventory || message.cell_event || message.rescue ||
      message.simulation || message.nan || !message.input_ranges.empty() ||
      (is_exit && !message.fixes.empty())) {
    recorder.write(message);
  } else if (message.failure) {
    recorder.offer_exit_evidence(message, message.time);
  } else if (message.large_input) {
    recorder.offer_large_input(message);
  } else if (!message.gpu_peaks.empty()) {
    recorder.offer_gpu_detail(message, message.time, is_exit);
  } else {
    recorder.offer_detail(message, message.time);
  }
}

void Sampler::apply_message(const ProbeMessage& message, bool reads_all) {
  const bool is_mark =
      message.role != Role::worker && (message.event == "mark" || message.event == "exit");
  // Measure first: everything until now belongs to the phase that is ending, and this reading may
  // trigger a census.
  if (reads_all) {
    if (is_mark || message.moment) tick();
    if (is_mark) read_high_water_marks();
    const bool trainer_exits = message.event == "exit" && message.role == Role::trainer;
    if (trainer_exits || message.inventory) record_snapshot();
  } else if (is_mark || message.moment) {
    read_high_water_marks(message.pid);
    update_peak(usage().total());
  }
  const bool is_first_step =
      message.moment == "step" && !progress_.has_seen_step() && message.steps > 0;
  record_message(message);
  progress_.update(message);
  recent_gpu_peak_ = max_known(recent_gpu_peak_, progress_.gpu_peak_with(message));
  allocator_peak_ = max_known(allocator_peak_, recent_gpu_peak_);
  tree_.assign_roles(progress_);
  if (is_first_step) record_snapshot();  // the baseline after start-up
  if (is_mark) sample_mark(message, reads_all);
  place_ = progress_.place();
}

void Sampler::sample_mark(const ProbeMessage& message, bool has_read_all) {
  const ProbeMessage* leader = progress_.leader();
  const bool is_leader = leader != nullptr && leader->pid == message.pid;
  if (!is_leader && !has_read_all) return;
  const bool epoch_ended = is_leader && message.ended == "epoch";
  if (epoch_ended) run_within(descriptor_budget_, message.time, [this] { scan_descriptors(); });
  if (is_leader && message.ended) start_page_scan_if_due(epoch_ended);
  Sample sample = take_sample();
  if (is_leader) sample.ended = message.ended;
  sample.estimated =
      epoch_ended && !tree_.is_lumped() && planner_.has_drifted(planner_inputs(true));
  submit(std::move(sample), message.inventory ? Recorder::Reason::last : Recorder::Reason::mark);
}

void Sampler::refresh() {
  discover_processes();
  tick();
}

void Sampler::finish() {
  while (page_scan_) advance_page_scan();
  gpus_.await_reading();
  tick();
  if (!tree_.processes().empty()) record_snapshot();
  submit(take_sample(), Recorder::Reason::last);
}

Usage Sampler::usage() const {
  return usage_of(tree_.processes(), shared_memory_.estimate());
}

void Sampler::tick() {
  const Seconds now = run_log_.now();
  const auto newest = machine_and_limits_.machine().newest_pid();
  if (tree_.is_lumped()) {
    discover_processes();  // the bounds must know of every process that the machine's count has
  } else if (!newest || newest != newest_pid_) {
    run_within(discovery_budget_, now, [&] {
      newest_pid_ = newest;
      discover_processes();
    });
  }
  const TrackedProcesses exited = tree_.refresh_rss();
  for (const auto& [pid, process] : exited) exits_.push_back(exit_of(process));
  for (const auto& [pid, process] : exited) {
    ProcessSample last = sample_of(process, run_log_.now());
    last.gone = true;
    run_log_.recorder().offer_detail(last, last.time);
    progress_.remove(pid);
    place_ = progress_.place();
  }
  machine_and_limits_.refresh_memory();
  if (!tree_.is_lumped()) {
    // The kernel sums this count over its cores, so on a large machine it could slow the ticks.
    run_within(freed_pages_budget_, now, [this] { tree_.count_freed_pages(); });
  }
  apply_total_bounds();
  if (shared_memory_.is_stale()) {
    run_within(descriptor_budget_, now, [this] { scan_descriptors(); });
  }
  shared_memory_.update();
  const Bytes total = usage().total();
  tree_.update_peaks(total);
  update_peak(total);
}

void Sampler::apply_total_bounds() {
  const auto& anonymous = machine_and_limits_.memory().anonymous;
  if (tree_.is_lumped()) total_bounds_.apply(tree_, anonymous, run_log_.now());
}

ProcessExit Sampler::exit_of(const TrackedProcess& process) const {
  // The kernel may free its victim's memory just before the exit, so consider the peak too.
  const Bytes size = std::max(process.memory.rss.anonymous + process.memory.rss.shared,
                              process.peak_rss.anonymous + process.peak_rss.shared);
  const Pid pid = process.handle.pid();
  Victim victim{pid, mask_name(process.info.name), process.role, process.rank, size};
  const ProbeMessage* probe = progress_.message_of(pid);
  if (!victim.rank && probe != nullptr) victim.rank = probe->rank;
  const auto zombie = process.handle.info().value_or(ProcessInfo{});
  if (zombie.fatal_signal) victim.name = mask_name(zombie.name);
  return {run_log_.now(), std::move(victim), place_, zombie.fatal_signal};
}

void Sampler::poll_status() {
  newest_pid_.reset();  // search again: a pid is allocated just before its process is listed
  read_high_water_marks();
  tree_.assign_roles(progress_);
  scan_descriptors();
  const Seconds now = run_log_.now();
  if (now >= next_snapshot_) record_snapshot();
  for (auto& [pid, process] : tree_.processes()) {
    if (process.memory.hides_shared && process.role == Role::worker) {
      run_log_.notice(
          "this Windows does not tell shared memory from mapped files, so the total leaves out the "
          "loader's batches");
    }
    if (!std::exchange(process.is_recorded, true)) {
      run_log_.recorder().offer_detail(sample_of(process, now), now);
    }
  }
}

/// Records every process and GPU. `page_counts` come from a page scan that has just ended.
void Sampler::record_snapshot(const std::map<Pid, PageCounts>& page_counts) {
  const Seconds now = run_log_.now();
  next_snapshot_ = now + std::clamp(now / 4, min_snapshot_interval, max_snapshot_interval);
  const auto gpus = gpus_.cards();
  std::vector<Record> records(gpus.begin(), gpus.end());
  if (const auto& residence = gpus_.residence()) records.emplace_back(*residence);
  for (auto& [pid, process] : tree_.processes()) {
    const ProcessIo io = process.handle.io_bytes();
    process.io = {max_known(process.io.transferred, io.transferred),
                  max_known(process.io.stored, io.stored)};
    ProcessSample sample = sample_of(process, now);
    const auto found = page_counts.find(pid);
    if (found != page_counts.end() && !tree_.is_lumped()) {
      sample.rss = found->second.rss;
      sample.pss = found->second.pss;
      sample.uss = found->second.uss;
    }
    process.is_recorded = true;
    records.emplace_back(std::move(sample));
  }
  run_log_.recorder().offer_snapshot(records, now);
}

void Sampler::discover_processes() {
  tree_.discover(run_log_.now());
  if (tree_.ran_out_of_descriptors()) {
    run_log_.notice("some processes are not counted, for want of descriptors; raise `ulimit -Hn`");
  }
  tree_.assign_roles(progress_);
}

void Sampler::scan_descriptors() {
  if (!shared_memory_.scan_descriptors()) {
    run_log_.notice(
        "no permission to list some processes' descriptors, so their unread batches are missed");
  }
}

void Sampler::read_high_water_marks(std::optional<Pid> only) {
  if (const auto spike = tree_.refresh_status(only)) update_peak(*spike);
  tree_.update_peaks(usage().total());
}

void Sampler::update_peak(Bytes total) {
  highest_total_ = std::max(highest_total_, total);
  if (total <= peak_) return;
  peak_ = total;
  peak_place_ = place_;
}

PageScanPlanner::Inputs Sampler::planner_inputs(bool at_epoch_end) const {
  const auto& memory = machine_and_limits_.memory();
  PageScanPlanner::Inputs inputs{.now = run_log_.now(),
                                 .at_epoch_end = at_epoch_end,
                                 .estimate = usage().total(),
                                 .on_machine = sum_known(memory.anonymous, memory.shared),
                                 .process_count = tree_.processes().size()};
  for (const auto& [pid, process] : tree_.processes()) {
    inputs.rss += process.memory.rss.total();
    if (process.info.forked) inputs.last_fork = std::max(inputs.last_fork, {process.first_seen});
    inputs.uncertain += process.inherited;
    if (process.memory.rss.shared > MiB) inputs.uncertain += process.memory.rss.shared;
    inputs.estimate += process.uninherited() - process.own_anonymous();  // without TotalBounds
  }
  if (tree_.is_lumped()) inputs.uncertain = inputs.rss;
  return inputs;
}

void Sampler::start_page_scan_if_due(bool at_epoch_end) {
  if (!page_scan_ && planner_.should_scan(planner_inputs(at_epoch_end))) start_page_scan();
}

void Sampler::start_page_scan() {
  scan_descriptors();
  page_scan_.emplace(tree_, shared_memory_.held());
}

void Sampler::scan_pages_now() {
  while (page_scan_) advance_page_scan();
  discover_processes();
  planner_.should_scan(planner_inputs(false));  // only so that the planner sees the scan start
  start_page_scan();
  while (page_scan_) advance_page_scan();
}

void Sampler::advance_page_scan() {
  if (!page_scan_ || (page_scan_->is_consistent(tree_) && !page_scan_->advance())) return;
  const PageScan scan = std::move(*page_scan_);
  page_scan_.reset();
  if (scan.error()) {
    run_log_.notice(*scan.error() + "; PSS is missing there" +
                    (this_os == Os::linux ? ", and pages copied after a fork too" : ""));
  }
  refresh();

  const Usage before = usage();
  std::optional<Bytes> correction;
  if (scan.is_consistent(tree_)) {
    const Bytes estimate = planner_inputs(false).estimate;
    tree_.calibrate(scan.page_counts());
    apply_total_bounds();
    shared_memory_.set_unheld(scan.unheld_shared(tree_));
    has_pss_ = has_pss_ || (!scan.page_counts().empty() && !tree_.is_lumped());
    const Usage after = usage();
    correction = planner_inputs(false).estimate - estimate;
    update_peak(after.total());
    record_snapshot(scan.page_counts());
    correct_pending_samples(before, after);
  }
  planner_.on_scan_finished(planner_inputs(false), scan.cpu_time(), correction);
  flush_pending_samples();
}

bool Sampler::is_near_oom(Seconds now) {
  const auto& limit = run_log_.summary().limit;
  if (!limit) return false;
  Sample sample{.time = now, .usage = usage()};
  machine_and_limits_.add_to(sample);
  return near_oom_.is_near(sample, limit->bytes);
}

Sample Sampler::take_sample() {
  Sample sample{.time = run_log_.now(), .place = place_, .usage = usage()};
  update_peak(sample.usage.total());
  sample.peak = std::exchange(peak_, 0);
  sample.peak_place = peak_place_;

  add_process_totals(tree_.processes(), sample);
  sample.ranks = usage_by_rank(tree_.processes(), progress_);
  if (!has_pss_) sample.pss.reset();
  machine_and_limits_.add_to(sample);
  for (const GpuSample& card : gpus_.cards()) sample.gpu = sum_known(sample.gpu, card.job);
  add_probe_totals(progress_, sample);
  sample.gpu_peak = std::exchange(recent_gpu_peak_, {});
  sample.allocator_peak = allocator_peak_;
  return sample;
}

/// A sample taken during a page scan waits for the scan's correction, so that the job need not.
void Sampler::submit(Sample sample, Recorder::Reason reason) {
  pending_samples_.emplace_back(std::move(sample), reason);
  const Seconds waited = run_log_.now() - pending_samples_.front().first.time;
  if (!page_scan_ || pending_samples_.size() >= max_pending_samples || waited >= max_pending_time) {
    flush_pending_samples();
  }
}

/// Shifts each sample by as much as the page scan shifted the estimate.
void Sampler::correct_pending_samples(const Usage& before, const Usage& after) {
  const auto copied = copied_by_workers(tree_.processes());
  for (auto& [sample, reason] : pending_samples_) {
    Usage& usage = sample.usage;
    const Bytes uncorrected = usage.total();
    for (const auto part : {&Usage::trainer, &Usage::workers, &Usage::other, &Usage::shared}) {
      usage.*part = std::max<Bytes>(usage.*part + after.*part - before.*part, 0);
    }
    if (sample.pss) sample.pss = std::max<Bytes>(*sample.pss + usage.total() - uncorrected, 0);
    if (sample.copied) sample.copied = copied;
    sample.peak = std::max(sample.peak, usage.total());
    sample.estimated = false;
  }
}

void Sampler::flush_pending_samples() {
  for (auto& [sample, reason] : std::exchange(pending_samples_, {})) {
    run_log_.recorder().offer(std::move(sample), reason);
    if (reason == Recorder::Reason::urgent) run_log_.sync_soon();
  }
}

}  // namespace lowtide
