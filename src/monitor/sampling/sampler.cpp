#include "monitor/sampling/sampler.h"

#include <algorithm>

#include "monitor/sampling/roles.h"
#include "monitor/sampling/sample_totals.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr Seconds tick_interval = 0.07;  // a reading within any spike of 100 ms
constexpr Seconds sweep_interval = 2;
constexpr Seconds kept_for_the_lead = 0.4;  // of the budget for messages

/// Short at first, so that a job of a few milliseconds is measured too.
Seconds interval_at(Seconds now, Seconds usual) {
  return std::clamp(now / 4, usual / 40, usual);
}

/// False if the budget does not allow it.
template <typename Work>
bool within(Budget& budget, Seconds now, Work work, Seconds reserve = 0) {
  if (!budget.allows(reserve, now)) return false;
  const auto stopwatch = Stopwatch::cpu();
  work();
  budget.spend(stopwatch.elapsed(), now);
  return true;
}

}  // namespace

Sampler::Sampler(const fs::path& root, Tree tree, Pid job, std::optional<Bytes> budget,
                 Journal& journal)
    : root_(root),
      journal_(journal),
      tree_(std::move(tree)),
      surroundings_(root, job, budget, journal),
      roster_(root, tree_.members(), surroundings_, journal),
      held_(journal) {}

Seconds Sampler::advance() {
  const Seconds now = journal_.now();
  if (now >= next_tick_) {
    next_tick_ = now + interval_at(now, tick_interval);
    if (now < alert_until_) {
      tick();
    } else if (!within(ticks_, now, [this] { tick(); }) && surroundings_.has_surged()) {
      within(surges_, now, [this] { tick(); });  // so that a large job's spikes are seen too
    }
    if (now >= next_sweep_) {
      next_sweep_ = now + interval_at(now, sweep_interval);
      within(looks_around_, now, [this] { surroundings_.refresh_fully(tree_.members()); });
      journal_.check_disk();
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
  if (message.fault) journal_.notice("the probe switched itself off: " + *message.fault);
  if (const auto text = std::exchange(message.notice, {})) journal_.notice(*text);

  // Reading every process for every message would cost the square of their number.
  const ProbeMessage* lead = progress_.lead();
  const bool may_lead =
      message.role == Role::trainer &&
      (lead == nullptr || lead->pid == message.pid || lead->role != Role::trainer);
  const bool is_small = tree_.members().size() <= few_processes;
  if (is_small || !within(
                      messages_, message.time, [&] { take_in(message, true); },
                      may_lead ? 0 : kept_for_the_lead)) {
    take_in(message, is_small);
  }
  return true;
}

void Sampler::take_in(const ProbeMessage& message, bool reads_all) {
  const bool is_mark =
      message.role != Role::worker && (message.event == "mark" || message.event == "exit");
  // Measured first: all until now belongs to the phase that is ending, and a census may be ordered
  // on this reading.
  if (reads_all) {
    if (is_mark || message.moment) tick();
    if (is_mark) read_high_water_marks();
    if (message.event == "exit" && message.role == Role::trainer) roster_.record_all();
  } else if (is_mark || message.moment) {
    read_high_water_marks(message.pid);
    note_level(usage().total());
  }
  const bool is_first_step =
      message.moment == "step" && !progress_.has_known_a_step() && message.steps > 0;
  progress_.update(message);
  if (message.gpu_oom || message.rescue || (message.event == "exit" && !message.fixes.empty())) {
    journal_.recorder().write(message);
  } else if (message.failure) {
    journal_.recorder().offer_clue(message, message.time);
  } else {
    journal_.recorder().offer_detail(message, message.time);
  }
  assign_roles(tree_.members(), progress_);
  if (is_first_step) roster_.record_all();  // what start-up has left
  if (is_mark) sample_mark(message, reads_all);
  place_ = progress_.place();
}

void Sampler::sample_mark(const ProbeMessage& message, bool is_measured) {
  const ProbeMessage* lead = progress_.lead();
  const bool leads = lead != nullptr && lead->pid == message.pid;
  if (!leads && !is_measured) return;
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
  if (!tree_.members().empty()) roster_.record_all();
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
    roster_.record_end(pid, member);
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

ProcessExit Sampler::departure_of(Pid pid, const Member& member) const {
  ProcessExit departure = ProcessExit::of(root_, pid, member, progress_);
  departure.time = journal_.now();
  departure.place = place_;
  return departure;
}

void Sampler::sweep() {
  newest_pid_.reset();  // a pid is taken a moment before its process is listed, so look again
  read_high_water_marks();
  assign_roles(tree_.members(), progress_);
  scan_descriptors();
  roster_.record_news();
}

void Sampler::look_for_processes() {
  tree_.discover(journal_.now());
  if (tree_.has_overflowed()) {
    journal_.notice("some processes are not counted, for want of descriptors; raise `ulimit -Hn`");
  }
  assign_roles(tree_.members(), progress_);
}

void Sampler::scan_descriptors() {
  if (!shared_.scan(root_, tree_.members(), surroundings_.memory().shared)) {
    journal_.notice(
        "no permission to list some processes' descriptors, so their unread batches are missed");
  }
}

void Sampler::read_high_water_marks(std::optional<Pid> only) {
  if (const auto spike = tree_.refresh_fully(only)) note_level(*spike);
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
  evidence.add(tree_.members());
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
    correction = after.total() - before.total();
    note_level(after.total());
    roster_.record_all(survey.footprints());
    held_.correct(before, after, copied_by_workers(tree_.members()));
  }
  planner_.note_survey(evidence(false), survey.cost(), correction);
  held_.release();
}

bool Sampler::is_on_the_brink(Seconds now) {
  const auto& limit = journal_.summary().limit;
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
  add_up(progress_, sample);
  return sample;
}

void Sampler::submit(Sample sample, Recorder::Reason reason) {
  held_.hold(std::move(sample), reason);
  if (!survey_) held_.release();
}

}  // namespace lowtide
