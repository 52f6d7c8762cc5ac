#include "monitor/summary/outcome.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr Seconds one_volley = 2;
constexpr Seconds time_to_exit = 5;
constexpr Seconds longest_collapse = 60;  // from one process's end to that of its launcher
constexpr Seconds prefetched_steps =
    10;  // a trainer goes on until it needs the dead worker's batch

/// Freeing a large process's pages takes time, and its parent hears of its end only afterwards.
Seconds time_to_fall(const OomKill& kill) {
  return 0.8 + (static_cast<double>(kill.victim.bytes.value_or(0)) / GiB);
}

bool went_on_training(const RunSummary& summary, Seconds after) {
  return summary.last_step > after + prefetched_steps;
}

/// Whether the job's end followed from its last kill, so that it did not survive it.
bool was_killed_fatally(const RunSummary& summary, const Ending& ending) {
  const auto& kills = summary.clues.kills;
  if (kills.empty() || ending.exit_code == 0 || ending.outcome == Outcome::running) return false;
  const OomKill& kill = kills.back();
  const auto& rescues = summary.actions.rescues;
  if (!rescues.empty() && rescues.back().time < last_kill(kills)->time) return false;
  const auto is_first = [&](const OomKill& one) { return one.victim.pid == summary.header.pid; };
  if (std::ranges::any_of(kills, is_first)) return true;

  const Seconds delay = ending.time - kill.time;
  const bool is_at_once = delay <= time_to_fall(kill);
  if (was_ended_by_lowtide(ending)) {
    return is_at_once && has_failed(ending) && kill.victim.role != Role::worker;
  }
  // These come from outside, unless a wrapper passes on its child's, or systemd stops the unit.
  const bool may_be_by_hand = ending.signal == SIGKILL || points_to(ending, SIGTERM) ||
                              points_to(ending, SIGINT) || points_to(ending, SIGHUP);
  if (!has_failed(ending) || may_be_by_hand) return is_at_once;
  if (delay > longest_collapse || went_on_training(summary, kill.time)) return false;
  const auto failures = last_failures(summary, ending);
  const auto follows = [](const ProbeMessage* message) { return follows_from_another(*message); };
  return is_at_once || failures.empty() || std::ranges::any_of(failures, follows);
}

}  // namespace

bool was_ended_by_lowtide(const Ending& ending) {
  return ending.outcome == Outcome::stopped || ending.outcome == Outcome::over_limit ||
         ending.outcome == Outcome::rescued;
}

bool has_failed(const Ending& ending) {
  return ending.signal || ending.exit_code.value_or(0) != 0;
}

bool points_to(const Ending& ending, int signal) {
  return ending.signal == signal || ending.exit_code == 128 + signal;
}

const OomKill* last_kill(const std::deque<OomKill>& kills) {
  if (kills.empty()) return nullptr;
  return &*std::ranges::find_if(
      kills, [&](const OomKill& kill) { return kill.time >= kills.back().time - one_volley; });
}

std::vector<const ProbeMessage*> last_failures(const RunSummary& summary, const Ending& ending) {
  std::vector<const ProbeMessage*> found;
  if (!has_failed(ending)) return found;
  for (const ProbeMessage& message : summary.clues.failures) {
    // Only a rank's failure gets the first process a signal, from a watchdog.
    const bool led_to_it = (!ending.signal || message.rank) &&
                           message.time >= ending.time - longest_collapse &&
                           !went_on_training(summary, message.time);
    if (led_to_it || message.pid == summary.header.pid) found.push_back(&message);
  }
  // A driver may expect its children to fail, as in a search for the largest batch.
  if (found.size() > 1 && found.back()->pid == summary.header.pid &&
      found.back()->time > found[found.size() - 2]->time + time_to_exit &&
      !follows_from_another(*found.back())) {
    return {found.back()};
  }
  return found;
}

bool mentions(const ProbeMessage& message, std::initializer_list<std::string_view> phrases) {
  if (!message.failure) return false;
  auto text = message.failure->type + ": " + message.failure->message;
  for (const auto& cause : message.failure->causes) text += '\n' + cause;
  text = lower_case(text);
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
}

bool follows_from_another(const ProbeMessage& message) {
  return mentions(message, {"kill", "signal", "died", " dead", "terminated", " exit", "worker",
                            "child", " process", ".process", "calledprocess", "connection", "pipe",
                            "eoferror", "nccl", "gloo", "queue.empty", "timed out", "timeout"});
}

bool is_gpu_oom(const ProbeMessage& message) {
  return message.gpu_oom ||
         mentions(message, {"cuda out of memory", "cuda error: out of memory", "hip out of memory",
                            "hip error: out of memory", "xpu out of memory",
                            "torch.outofmemoryerror", "cuda.outofmemoryerror",
                            "cublas_status_alloc_failed", "cudnn_status_alloc_failed"});
}

Outcome settle(const RunSummary& summary, const Ending& ending) {
  if (was_killed_fatally(summary, ending)) return Outcome::oom_killed;
  const auto failures = last_failures(summary, ending);
  const bool ran_out = std::ranges::any_of(
      failures, [](const ProbeMessage* message) { return is_gpu_oom(*message); });
  return ran_out && !was_ended_by_lowtide(ending) ? Outcome::gpu_oom : ending.outcome;
}

}  // namespace lowtide
