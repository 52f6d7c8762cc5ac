#include "monitor/summary/outcome.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "monitor/summary/windows_status.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

constexpr Seconds max_exit_time = 5;        // from a child's exception to its parent's
constexpr Seconds max_launcher_delay = 60;  // from one process's end to that of its launcher
constexpr Seconds max_prefetch_time = 10;   // a trainer runs until it needs a dead worker's batch

/// Freeing a large process's pages takes time, and only then does its parent learn of the exit.
Seconds time_to_die(const OomKill& kill) {
  return 0.8 + (static_cast<double>(kill.victim.bytes.value_or(0)) / GiB);
}

bool went_on_training(const RunSummary& summary, Seconds after) {
  return summary.last_step > after + max_prefetch_time;
}

/// Whether the job's end followed from the last OOM kill.
bool was_killed_fatally(const RunSummary& summary, const Ending& ending) {
  const auto& kills = summary.ending_records.kills;
  if (kills.empty() || ending.exit_code == 0 || ending.outcome == Outcome::running) return false;
  const auto& rescues = summary.actions.rescues;
  if (!rescues.empty() && rescues.back().time < summary.ending_records.last_kill()->time) {
    return false;
  }
  const auto hit_root = [&](const OomKill& kill) { return kill.victim.pid == summary.header.pid; };
  if (std::ranges::any_of(kills, hit_root)) return true;

  const OomKill& kill = kills.back();
  const Seconds delay = ending.time - kill.time;
  const bool is_immediate = delay <= time_to_die(kill);
  if (was_ended_by_lowtide(ending)) {
    return is_immediate && has_failed(ending) && kill.victim.role != Role::worker;
  }
  // These signals come from outside, unless a wrapper passes on its child's or systemd stops the
  // unit.
  const bool may_be_external = ending.signal == sigkill || was_ended_by_signal(ending, sigterm) ||
                               was_ended_by_signal(ending, sigint) ||
                               was_ended_by_signal(ending, sighup);
  if (!has_failed(ending) || may_be_external) return is_immediate;
  if (delay > max_launcher_delay || went_on_training(summary, kill.time)) return false;
  const auto failures = last_failures(summary, ending);
  return is_immediate || failures.empty() || std::ranges::any_of(failures, is_secondary_failure);
}

}  // namespace

bool was_ended_by_lowtide(const Ending& ending) {
  return ending.outcome == Outcome::stopped || ending.outcome == Outcome::over_limit ||
         ending.outcome == Outcome::rescued;
}

bool has_failed(const Ending& ending) {
  return ending.signal || ending.exit_code.value_or(0) != 0;
}

bool was_ended_by_signal(const Ending& ending, int signal) {
  if (ending.exit_code == windows_status::ctrl_c) return signal == sigint;
  return ending.signal == signal || ending.exit_code == 128 + signal;
}

std::vector<const ProbeMessage*> last_failures(const RunSummary& summary, const Ending& ending) {
  std::vector<const ProbeMessage*> found;
  if (!has_failed(ending)) return found;
  for (const ProbeMessage& message : summary.ending_records.failures) {
    // An exception leads to a signal only in a rank, whose watchdog then sends one.
    const bool led_to_end = (!ending.signal || message.rank) &&
                            message.time >= ending.time - max_launcher_delay &&
                            !went_on_training(summary, message.time);
    if (led_to_end || message.pid == summary.header.pid) found.push_back(&message);
  }
  // A driver script may expect its children to fail, as in a search for the largest batch.
  if (found.size() > 1 && found.back()->pid == summary.header.pid &&
      found.back()->time > found[found.size() - 2]->time + max_exit_time &&
      !is_secondary_failure(found.back())) {
    return {found.back()};
  }
  return found;
}

bool mentions(const ExceptionInfo& failure, std::initializer_list<std::string_view> phrases) {
  auto text = failure.type + ": " + failure.message;
  for (const auto& cause : failure.causes) text += '\n' + cause;
  text = lower_case(text);
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
}

bool mentions(const ProbeMessage* message, std::initializer_list<std::string_view> phrases) {
  return message->failure && mentions(*message->failure, phrases);
}

bool is_secondary_failure(const ProbeMessage* message) {
  return mentions(message, {"kill", "signal", "died", " dead", "terminated", " exit", "worker",
                            "child", " process", ".process", "calledprocess", "connection", "pipe",
                            "eoferror", "nccl", "gloo", "queue.empty", "timed out", "timeout"});
}

bool is_gpu_oom(const ProbeMessage* message) {
  return message->gpu_oom ||
         mentions(message, {"cuda out of memory", "cuda error: out of memory", "hip out of memory",
                            "hip error: out of memory", "xpu out of memory",
                            "torch.outofmemoryerror", "cuda.outofmemoryerror",
                            "cublas_status_alloc_failed", "cudnn_status_alloc_failed"});
}

bool is_refused_allocation(const ProbeMessage* message) {
  return mentions(message, {"memoryerror", "can't allocate memory", "cannot allocate memory",
                            "not enough memory", "bad allocation"});
}

std::optional<Bytes> refused_size(const ExceptionInfo& failure) {
  const auto words = split(failure.message);
  for (std::size_t at = 0; at + 2 < words.size(); ++at) {
    if (words[at] != "allocate") continue;
    double size = std::strtod(std::string(words[at + 1]).c_str(), nullptr);
    for (const std::string_view unit : {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB"}) {
      if (size > 0 && words[at + 2].starts_with(unit)) {
        return static_cast<Bytes>(std::min(size, static_cast<double>(max_bytes)));
      }
      size *= 1024;
    }
  }
  return std::nullopt;
}

const GpuFailure* caught_fatal_gpu_oom(const RunSummary& summary, const Ending& ending) {
  const GpuFailure* failure = summary.gpu.failure();
  const bool gave_up = failure != nullptr && failure->steps_after == 0 &&
                       !was_ended_by_lowtide(ending) && ending.exit_code > 0 &&
                       ending.exit_code < 128 &&
                       ending.time <= failure->account.time + max_launcher_delay;
  return gave_up && last_failures(summary, ending).empty() ? failure : nullptr;
}

Outcome classify_outcome(const RunSummary& summary, const Ending& ending) {
  if (was_killed_fatally(summary, ending)) return Outcome::oom_killed;
  const bool ran_out = std::ranges::any_of(last_failures(summary, ending), is_gpu_oom) ||
                       caught_fatal_gpu_oom(summary, ending) != nullptr;
  return ran_out && !was_ended_by_lowtide(ending) ? Outcome::gpu_oom : ending.outcome;
}

}  // namespace lowtide
