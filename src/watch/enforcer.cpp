#include "watch/enforcer.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr Seconds longest_pause_in_a_save = 30;
constexpr Seconds size_check_interval = 0.5;
constexpr Bytes more_than_a_log_grows = 256 * KiB;

bool is_named_like_a_checkpoint(const fs::path& path) {
  constexpr std::array hints{".pt", ".ckpt", ".safetensors", ".bin", ".pkl",  ".pickle", ".np",
                             ".h5", ".onnx", ".distcp",      ".tmp", ".part", ".tar",    ".zip"};
  const auto suffix = lower_case(path.extension().native());
  return std::ranges::any_of(hints, [&](const char* hint) { return suffix.starts_with(hint); });
}

}  // namespace

Situation Enforcer::situation() const {
  const Progress& progress = sampler_.progress();
  const ProbeMessage* lead = progress.lead();
  const bool has_trainer = lead != nullptr && lead->role == Role::trainer;
  return {.now = journal_.now(),
          .memory = sampler_.usage().total(),
          .headroom = sampler_.surroundings().headroom(),
          .has_steps = has_trainer,
          .stopping = saw_stopping_,
          .trainer_left = saw_stopping_ && !progress.any(&ProbeMessage::stopping) && !has_trainer,
          .saving = progress.any(&ProbeMessage::saving)};
}

void Enforcer::enforce() {
  const Bounds& bounds = guard_.bounds();
  if (!bounds.any()) return;
  if (!guard_.asks_to_stop()) confirm_total();
  Situation now = situation();
  const bool time_is_near =
      bounds.duration && now.now > *bounds.duration - (2 * size_check_interval);
  if (guard_.wants_end(now) || time_is_near) now.writing = is_writing_a_checkpoint();

  switch (guard_.decide(now)) {
    case Guard::Action::none:
      break;
    case Guard::Action::terminate:
      if (now.saving || now.writing) {
        journal_.notice("the job had to be ended during a save, so its newest file may be torn");
      }
      signal_all(SIGTERM);
      signal_all(SIGCONT);
      break;
    case Guard::Action::kill:
      signal_all(SIGKILL);
      break;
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
                   .wait = !saw_stopping_ || sampler_.progress().any(&ProbeMessage::saving)};
  if (bounds.epochs) {
    reply.last_epoch =
        std::max<std::int64_t>(*bounds.epochs - sampler_.progress().epochs_beside(message), 0);
  }
  return reply;
}

/// For saves that the probe cannot see: pickle, a BytesIO written out later, a job with no probe.
bool Enforcer::is_writing_a_checkpoint() {
  bool named = false;
  std::map<fs::path, Bytes> sizes;
  for (const auto& [pid, member] : sampler_.tree().members()) {
    for (const auto& output : host::read_outputs("/", pid)) {
      if (output.idle > longest_pause_in_a_save) continue;
      named = named || is_named_like_a_checkpoint(output.path);
      sizes[output.path] = output.size;
    }
  }
  const bool grew = std::ranges::any_of(sizes, [&](const auto& entry) {
    const auto before = output_sizes_.find(entry.first);
    return entry.second - (before == output_sizes_.end() ? 0 : before->second) >
           more_than_a_log_grows;
  });
  const bool writing = named || grew || (outputs_grew_ && !sizes.empty());
  if (journal_.now() >= next_size_check_) {
    next_size_check_ = journal_.now() + size_check_interval;
    output_sizes_ = std::move(sizes);
    outputs_grew_ = grew;
  }
  return writing;
}

void Enforcer::signal_all(int signal) const {
  for (const auto& [pid, member] : sampler_.tree().members()) {
    if (member.gauge.read()) ::kill(pid, signal);  // the gauge proves that the pid is still its own
  }
}

}  // namespace lowtide
