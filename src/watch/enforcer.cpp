#include "watch/enforcer.h"

#include <algorithm>
#include <csignal>

#include "recording/secrets.h"

namespace lowtide {

Situation Enforcer::situation() const {
  const Progress& progress = sampler_.progress();
  const ProbeMessage* lead = progress.lead();
  return {.now = journal_.now(),
          .memory = sampler_.usage().total(),
          .headroom = sampler_.surroundings().headroom(),
          .has_steps = lead != nullptr && lead->role == Role::trainer,
          .stopping = saw_stopping_,
          .saving = progress.any(&ProbeMessage::saving)};
}

void Enforcer::enforce() {
  const Bounds& bounds = guard_.bounds();
  if (!bounds.any()) return;
  if (!guard_.asks_to_stop()) confirm_total();
  Situation now = situation();
  if (guard_.wants_end(now)) now.writing = outputs_.look(sampler_.tree().members(), now.now);
  const bool is_saving = now.saving || now.writing != Writing::no;
  const auto save = [&] {
    return now.saving ? "a save" : "the writing of " + mask_secrets(outputs_.suspect().native());
  };

  action_ = guard_.decide(now);
  if (action_ == Guard::Action::await_save && is_saving && !std::exchange(said_why_, true)) {
    journal_.notice("the end of the job waits for " + save());
  } else if (action_ == Guard::Action::terminate) {
    if (is_saving) journal_.notice("the job was ended during " + save() + ", which may be torn");
    signal_all(SIGTERM);
    signal_all(SIGCONT);
  } else if (action_ == Guard::Action::kill) {
    signal_all(SIGKILL);
  }
}

/// No job is ended on an estimate.
void Enforcer::confirm_total() {
  const auto limit = guard_.bounds().memory;
  if (limit && sampler_.usage().total() > *limit) sampler_.survey_now();
}

void Enforcer::heard(const ProbeMessage& message) {
  if (!message.stopping || !guard_.bounds().any()) return;
  // The last epoch is over only when the first rank, which validates and saves, is through with it.
  const ProbeMessage* lead = sampler_.progress().lead();
  if (!guard_.bounds().epochs || lead == nullptr || lead->stopping) saw_stopping_ = true;
  if (message.event != "exit") return;
  // The trainer exits with 0, so a script above it would go on to its next command as if training
  // were done. A rank's launcher is spared: it is waiting for the other ranks.
  const auto ancestors = sampler_.tree().ancestors_of(message.pid);
  for (auto at = std::ssize(ancestors) - 1; at >= (message.rank ? 1 : 0); --at) {
    const pid_t pid = ancestors[static_cast<std::size_t>(at)];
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
  return reply;
}

void Enforcer::signal_all(int signal) const {
  for (const auto& [pid, member] : sampler_.tree().members()) {
    if (member.gauge.read()) ::kill(pid, signal);  // the gauge proves that the pid is still its own
  }
}

}  // namespace lowtide
