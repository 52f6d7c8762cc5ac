#include "monitor/supervise/enforcer.h"

#include <algorithm>
#include <csignal>

#include "monitor/recording/secrets.h"

namespace lowtide {
namespace {

constexpr double fastest_growth = 4.0 * GiB;  // a second

}  // namespace

Enforcer::Enforcer(Bounds bounds, Sampler& sampler, Journal& journal)
    : guard_(bounds), sampler_(sampler), journal_(journal) {
  if (bounds.rescue) rescuer_.emplace(bounds.memory, sampler, journal);
}

Situation Enforcer::situation() const {
  const Progress& progress = sampler_.progress();
  const ProbeMessage* lead = progress.lead();
  return {.now = journal_.now(),
          .memory = sampler_.usage().total(),
          .is_exhausted = room_ && room_->bytes < last_headroom_of(room_->limit),
          .has_steps = lead != nullptr && lead->role == Role::trainer,
          .stopping = saw_stopping_,
          .saving = progress.any(&ProbeMessage::saving)};
}

void Enforcer::enforce() {
  const Bounds& bounds = guard_.bounds();
  if (!bounds.any()) return;
  if (bounds.memory || bounds.rescue) read_room();
  if (!guard_.asks_to_stop()) confirm_total();
  const RescueState rescue = rescuer_ ? rescuer_->look(room_) : RescueState{};
  if (saw_rescue_ && rescuer_ && !rescuer_->awaits_a_poller()) saw_stopping_ = true;
  Situation now = situation();
  now.rescue = rescue;
  if (guard_.wants_end(now)) now.writing = outputs_.look(sampler_.tree().members(), now.now);
  const bool is_saving = now.saving || now.writing > Writing::lately;

  action_ = guard_.decide(now);
  if (action_ == Guard::Action::await_save && is_saving && !std::exchange(said_why_, true)) {
    journal_.notice("the end of the job waits for " + name_the_save(now));
  } else if (action_ == Guard::Action::terminate) {
    if (is_saving) {
      journal_.notice("the job was ended during " + name_the_save(now) + ", which may be torn");
    } else if (rescue.is_done) {
      journal_.notice("the job had stopped but did not exit, so it was sent SIGTERM");
    }
    signal_all(SIGTERM);
    signal_all(SIGCONT);
  } else if (action_ == Guard::Action::kill) {
    signal_all(SIGKILL);
  }
}

std::string Enforcer::name_the_save(const Situation& situation) const {
  std::string files;
  for (const auto& [pid, path] : saving_to_) {
    if (sampler_.tree().members().contains(pid)) files += (files.empty() ? "" : " and ") + path;
  }
  if (files.empty() && situation.writing > Writing::lately) files = outputs_.suspect().native();
  return files.empty() ? "a save" : "the writing of " + mask_secrets(files);
}

/// A cgroup's files are dearer than a tick's, so they are read as often as the room left demands.
void Enforcer::read_room() {
  const Seconds now = journal_.now();
  if (now < next_room_) return;
  room_ = sampler_.surroundings().read_room();
  const Seconds safe_for = room_ ? static_cast<double>(room_->bytes) / fastest_growth : 1;
  next_room_ = now + std::clamp(safe_for, 0.02, 0.25);
}

/// No job is ended on an estimate.
void Enforcer::confirm_total() {
  const auto limit = guard_.bounds().memory;
  if (limit && sampler_.usage().total() > *limit) sampler_.survey_now();
}

void Enforcer::heard(const ProbeMessage& message) {
  if (!guard_.bounds().any()) return;
  if (rescuer_) rescuer_->heard(message);
  if (!message.saving) {
    saving_to_.erase(message.pid);
  } else if (message.path && message.phase == "save") {
    saving_to_[message.pid] = *message.path;
  }
  if (!message.stopping) return;
  saw_rescue_ = saw_rescue_ || message.rescue;
  // The last epoch is over only when the first rank, which validates and saves, is through with it.
  const ProbeMessage* lead = sampler_.progress().lead();
  const bool is_trial_over = !guard_.bounds().epochs || lead == nullptr || lead->stopping;
  if (is_trial_over && !saw_rescue_) saw_stopping_ = true;
  if (message.event == "exit") end_scripts_above(message);
}

/// A script above the trainer would go on to its next command as if training were done. A rank's
/// launcher is spared: it is waiting for the other ranks.
void Enforcer::end_scripts_above(const ProbeMessage& message) const {
  const auto ancestors = sampler_.tree().ancestors_of(message.pid);
  for (auto at = std::ssize(ancestors) - 1; at >= (message.rank ? 1 : 0); --at) {
    const Pid pid = ancestors[static_cast<std::size_t>(at)];
    const auto& probes = sampler_.progress().processes();
    if (!probes.contains(pid) || !probes.at(pid).saving) ::kill(pid, SIGTERM);
  }
}

ProbeReply Enforcer::reply_to(const ProbeMessage& message) const {
  const Bounds& bounds = guard_.bounds();
  if (!bounds.any()) return {};
  ProbeReply reply{.guarded = true,
                   .stop = guard_.asks_to_stop() && !bounds.epochs,
                   .wait = !saw_stopping_ || action_ == Guard::Action::await_save};
  if (bounds.epochs) {
    reply.last_epoch =
        std::max<std::int64_t>(*bounds.epochs - sampler_.progress().epochs_beside(message), 0);
  }
  const auto order = rescuer_ ? rescuer_->order(guard_.is_out_of_memory()) : RescueOrder::none;
  if (order != RescueOrder::none) {
    reply.rescue = order;
    reply.stop = false;
  }
  return reply;
}

void Enforcer::signal_all(int signal) const {
  for (const auto& [pid, member] : sampler_.tree().members()) {
    if (member.gauge.read()) ::kill(pid, signal);  // the gauge proves that the pid is still its own
  }
}

}  // namespace lowtide
