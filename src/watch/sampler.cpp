#include "watch/sampler.h"

#include <algorithm>

#include "base/clock.h"
#include "recording/secrets.h"
#include "watch/roles.h"
#include "watch/tally.h"

namespace lowtide {
namespace {

constexpr Seconds tick_interval = 0.07;  // a reading within any spike of 100 ms
constexpr Seconds sweep_interval = 2;
constexpr Seconds snapshot_interval = 60;
constexpr std::size_t most_awaiting_survey = 64;

/// Short at first, so that a job of a few milliseconds is measured too.
Seconds interval_at(Seconds now, Seconds usual) {
  return std::clamp(now / 4, usual / 40, usual);
}

template <typename Work>
void within(Budget& budget, Seconds now, Work work) {
  if (!budget.allows(0, now)) return;
  const auto stopwatch = Stopwatch::cpu();
  work();
  budget.spend(stopwatch.elapsed(), now);
}

}  // namespace

Sampler::Sampler(const fs::path& root, Tree tree, pid_t job, std::optional<Bytes> budget,
                 Journal& journal)
    : root_(root),
      journal_(journal),
      tree_(std::move(tree)),
      surroundings_(root, job, budget, journal) {}

Seconds Sampler::advance() {
  const Seconds now = journal_.now();
  if (now >= next_tick_) {
    next_tick_ = now + interval_at(now, tick_interval);
    if (now < alert_until_) {
      tick();
    } else {
      within(ticks_, now, [this] { tick(); });
    }
    if (now >= next_sweep_) {
      next_sweep_ = now + interval_at(now, sweep_interval);
      within(sweeps_, now, [this] { sweep(); });
    }
    begin_survey_if_wanted(false);
    const bool is_urgent = is_on_the_brink(now);
    if (is_urgent) alert_until_ = now + 1;
    if (is_urgent || now >= next_sample_) {
      next_sample_ = now + std::min(Recorder::heartbeat(now), sweep_interval);
      submit(take_sample(), is_urgent ? Recorder::Reason::urgent : Recorder::Reason::routine);
    }
  }
  if (survey_) advance_survey();
  return survey_ ? 0 : next_tick_ - journal_.now();
}

bool Sampler::hear(ProbeMessage message) {
  if (!tree_.members().contains(message.pid)) look_for_processes();
  if (!tree_.members().contains(message.pid)) return false;
  message.time = journal_.now();
  journal_.note_versions(std::exchange(message.versions, {}));
  if (message.path) message.path = mask_secrets(*message.path);
  if (message.fault) message.fault = mask_secrets(*message.fault);
  if (message.fault) journal_.notice("the probe switched itself off: " + *message.fault);
  if (const auto text = std::exchange(message.notice, {})) journal_.notice(mask_secrets(*text));
  for (Fix& fix : message.fixes) {
    if (fix.detail) fix.detail = mask_secrets(*fix.detail);
  }

  const bool is_mark =
      message.role != Role::worker && (message.event == "mark" || message.event == "exit");
  if (is_mark) {  // measured first: all until now belongs to the phase that is ending
    tick();
    read_high_water_marks();
  } else if (message.moment) {  // a census may be ordered on this reading
    tick();
  }
  const bool is_first_step =
      message.moment == "step" && progress_.steps() == 0 && message.steps > 0;
  if (message.event == "exit" && message.role == Role::trainer) record_processes({});
  progress_.update(message);
  if (message.gpu_oom || message.rescue || (message.event == "exit" && !message.fixes.empty())) {
    journal_.recorder().write(message);
  } else if (message.failure) {
    journal_.recorder().offer_clue(message, message.time);
  } else {
    journal_.recorder().offer_detail(message, message.time);
  }
  assign_roles(tree_.members(), progress_);
  if (is_first_step) record_processes({});  // what start-up has left
  if (is_mark) sample_mark(message);
  place_ = progress_.place();
  return true;
}

void Sampler::sample_mark(const ProbeMessage& message) {
  const ProbeMessage* lead = progress_.lead();
  const bool leads = lead != nullptr && lead->pid == message.pid;
  const bool epoch_ended = leads && message.ended == "epoch";
  if (epoch_ended) within(scans_, message.time, [this] { scan_descriptors(); });
  if (leads && message.ended) begin_survey_if_wanted(epoch_ended);
  Sample sample = take_sample();
  if (leads) sample.ended = message.ended;
  sample.estimated = epoch_ended && planner_.has_drifted(evidence(true));
  submit(std::move(sample), Recorder::Reason::mark);
}

void Sampler::look_again() {
  look_for_processes();
  tick();
}

void Sampler::finish() {
  while (survey_) advance_survey();
  tick();
  if (!tree_.members().empty()) record_processes({});
  submit(take_sample(), Recorder::Reason::last);
}

Usage Sampler::usage() const {
  return usage_of(tree_.members(),
                  shared_.estimate(tree_.members(), surroundings_.memory().shared));
}

void Sampler::tick() {
  const Seconds now = journal_.now();
  const auto newest = surroundings_.machine().newest_pid();
  if (!newest || newest != newest_pid_) {
    within(searches_, now, [&] {
      newest_pid_ = newest;
      look_for_processes();
    });
  }
  const Members ended = tree_.refresh();
  for (const auto& [pid, member] : ended) departures_.push_back(departure_of(pid, member));
  for (const auto& [pid, member] : ended) {
    ProcessSample last = describe(pid, member, now);
    last.gone = true;
    journal_.recorder().offer_detail(last, now);
    progress_.retire(pid);
    place_ = progress_.place();
  }
  surroundings_.refresh();
  if (shared_.is_stale(surroundings_.memory().shared)) {
    within(scans_, now, [this] { scan_descriptors(); });
  }
  shared_.follow(tree_.members(), surroundings_.memory().shared);
  const Bytes total = usage().total();
  tree_.note_total(total);
  note_level(total);
}

Departure Sampler::departure_of(pid_t pid, const Member& member) const {
  // The kernel may empty its victim a moment before it ends.
  const Bytes size = std::max(member.status.rss.anonymous + member.status.rss.shared,
                              member.top.anonymous + member.top.shared);
  Departure departure{.time = journal_.now(),
                      .process = {.pid = pid,
                                  .name = member.identity.name,
                                  .role = member.role,
                                  .rank = member.rank,
                                  .bytes = size},
                      .place = place_};
  if (const auto probe = progress_.processes().find(pid);
      probe != progress_.processes().end() && !member.rank) {
    departure.process.rank = probe->second.rank;
  }
  if (const auto remains = host::read_identity(root_, pid); remains && remains->fatal_signal) {
    departure.process.name = remains->name;
    departure.signal = remains->fatal_signal;
  }
  return departure;
}

void Sampler::sweep() {
  const Seconds now = journal_.now();
  newest_pid_.reset();  // a pid is taken a moment before its process is listed, so look again
  read_high_water_marks();
  assign_roles(tree_.members(), progress_);
  scan_descriptors();
  surroundings_.refresh_fully(tree_.members());
  journal_.check_disk();
  if (now >= next_snapshot_) record_processes({});
  for (auto& [pid, member] : tree_.members()) {
    if (!std::exchange(member.announced, true)) {
      journal_.recorder().offer_detail(describe(pid, member, now), now);
    }
  }
}

void Sampler::look_for_processes() {
  tree_.discover(journal_.now());
  assign_roles(tree_.members(), progress_);
}

void Sampler::scan_descriptors() {
  if (!shared_.scan(root_, tree_.members(), surroundings_.memory().shared)) {
    journal_.notice(
        "no permission to list some processes' descriptors, so their unread batches are missed");
  }
}

void Sampler::read_high_water_marks() {
  if (const auto spike = tree_.refresh_fully()) note_level(*spike);
  tree_.note_total(usage().total());
}

void Sampler::note_level(Bytes total) {
  if (total <= peak_) return;
  peak_ = total;
  peak_place_ = place_;
}

SurveyPlanner::Evidence Sampler::evidence(bool at_epoch_end) const {
  const auto& memory = surroundings_.memory();
  SurveyPlanner::Evidence evidence{.now = journal_.now(),
                                   .at_epoch_end = at_epoch_end,
                                   .estimate = usage().total(),
                                   .on_machine = plus(memory.anonymous, memory.shared)};
  for (const auto& [pid, member] : tree_.members()) {
    evidence.resident += member.status.rss.total();
    if (member.identity.forked) evidence.last_fork = std::max(evidence.last_fork, {member.born});
    evidence.may_be_off |= member.identity.forked || member.status.rss.shared > MiB;
  }
  return evidence;
}

void Sampler::begin_survey_if_wanted(bool at_epoch_end) {
  if (!survey_ && planner_.wants_survey(evidence(at_epoch_end))) begin_survey();
}

void Sampler::begin_survey() {
  scan_descriptors();
  survey_.emplace(root_, tree_, shared_.held());
}

void Sampler::survey_now() {
  while (survey_) advance_survey();
  look_for_processes();
  planner_.wants_survey(evidence(false));  // it happens anyway, but the planner must see it begin
  begin_survey();
  while (survey_) advance_survey();
}

void Sampler::advance_survey() {
  if (!survey_ || (survey_->is_consistent(tree_) && !survey_->advance())) return;
  const Survey survey = std::move(*survey_);
  survey_.reset();
  if (survey.failure()) {
    journal_.notice(*survey.failure() +
                    "; PSS is missing there, and pages copied after a fork too");
  }
  look_again();

  const Usage before = usage();
  std::optional<Bytes> correction;
  if (survey.is_consistent(tree_)) {
    tree_.calibrate(survey.footprints());
    shared_.set_unheld(survey.unheld_shared(tree_));
    has_pss_ = has_pss_ || !survey.footprints().empty();
    const Usage after = usage();
    const auto copied = copied_by_workers(tree_.members());
    correction = after.total() - before.total();
    note_level(after.total());
    record_processes(survey.footprints());
    for (auto& [sample, reason] : awaiting_survey_) {
      correct(sample, before, after);
      if (sample.copied) sample.copied = copied;
    }
  }
  planner_.note_survey(evidence(false), survey.cost(), correction);

  release_samples();
}

bool Sampler::is_on_the_brink(Seconds now) {
  const auto& limit = journal_.account().limit;
  if (!limit) return false;
  Sample glance{.time = now, .usage = usage()};
  surroundings_.describe(glance);
  return brink_.is_near(glance, limit->bytes);
}

Sample Sampler::take_sample() {
  Sample sample{.time = journal_.now(), .place = place_, .usage = usage()};
  note_level(sample.usage.total());
  sample.peak = std::exchange(peak_, 0);
  sample.peak_place = peak_place_;

  add_up(tree_.members(), sample);
  sample.ranks = usage_by_rank(tree_.members(), progress_);
  if (!has_pss_) sample.pss.reset();
  surroundings_.describe(sample);
  if (progress_.is_known()) {
    sample.steps = progress_.steps();
    sample.counts = progress_.counts();
    sample.heap_used = progress_.sum(&ProbeMessage::heap_used);
    sample.heap_free = progress_.sum(&ProbeMessage::heap_free);
    sample.gpu_allocated = progress_.sum(&ProbeMessage::gpu_allocated);
    sample.gpu_peak = progress_.sum(&ProbeMessage::gpu_peak_reserved);
    if (!sample.gpu) sample.gpu = progress_.sum(&ProbeMessage::gpu_reserved);
  }
  return sample;
}

/// A sample taken during a survey waits for its correction, so that the job does not have to.
void Sampler::submit(Sample sample, Recorder::Reason reason) {
  awaiting_survey_.emplace_back(std::move(sample), reason);
  const Seconds waited = journal_.now() - awaiting_survey_.front().first.time;
  if (!survey_ || awaiting_survey_.size() >= most_awaiting_survey || waited >= sweep_interval)
    release_samples();
}

void Sampler::release_samples() {
  for (auto& [sample, reason] : std::exchange(awaiting_survey_, {})) {
    journal_.recorder().offer(std::move(sample), reason);
    if (reason == Recorder::Reason::urgent) journal_.sync_soon();
  }
}

void Sampler::record_processes(const std::map<pid_t, host::Footprint>& footprints) {
  const Seconds now = journal_.now();
  next_snapshot_ = now + std::clamp(now / 4, sweep_interval, snapshot_interval);
  std::vector<Record> records(surroundings_.gpus().begin(), surroundings_.gpus().end());
  for (auto& [pid, member] : tree_.members()) {
    member.transferred = greater(member.transferred, host::read_transferred(root_, pid));
    ProcessSample process = describe(pid, member, now);
    if (const auto found = footprints.find(pid); found != footprints.end()) {
      process.rss = found->second.rss;
      process.pss = found->second.pss;
      process.uss = found->second.uss;
    }
    member.announced = true;
    records.emplace_back(std::move(process));
  }
  journal_.recorder().offer_snapshot(records, now);
}

}  // namespace lowtide
