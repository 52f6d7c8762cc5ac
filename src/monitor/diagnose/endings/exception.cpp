#include <fmt/format.h>

#include <csignal>
#include <ranges>

#include "base/text.h"
#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"
#include "monitor/diagnose/wording.h"
#include "monitor/summary/outcome.h"

namespace lowtide::endings {
namespace {

constexpr Seconds time_to_unwind = 2;
constexpr std::size_t lines_at_each_end = 3;

/// An exception closes the phase that it is raised in before the probe can tell of it.
Place place_of_failure(const Clues& clues, const ProbeMessage& message) {
  Place place{.phase = message.phase};
  for (const Sample& sample : std::views::reverse(clues.last_samples)) {
    if (sample.time > message.time) continue;
    if (place.epoch == 0) place.epoch = sample.place.epoch;
    if (place.phase || sample.time < message.time - time_to_unwind) break;
    place.phase = sample.ended;
  }
  return place;
}

/// A launcher's message holds a whole traceback, which ends with what matters.
std::vector<std::string> lines_of(const Failure& failure) {
  const auto text = failure.message.empty() ? failure.type : failure.type + ": " + failure.message;
  const auto pieces = split(text, "\n");
  std::vector<std::string> lines(pieces.begin(), pieces.end());
  if (lines.size() > (2 * lines_at_each_end) + 1) {
    lines.erase(lines.begin() + lines_at_each_end + 1, lines.end() - lines_at_each_end);
    lines[lines_at_each_end] = "...";
  }
  if (!failure.causes.empty()) {
    const auto& root = failure.causes.back();
    lines.push_back("after " + root.substr(0, root.find('\n')));
  }
  return lines;
}

}  // namespace

Explanation of_failure(const Scene& scene, const ProbeMessage& message) {
  Victim victim{.pid = message.pid, .role = message.role, .rank = message.rank};
  const auto& processes = scene.summary.processes;
  if (const auto known = processes.find(message.pid); known != processes.end()) {
    victim.name = known->second.name;
    if (victim.role == Role::other) victim.role = known->second.role;
  }
  const Place place = place_of_failure(scene.clues, message);
  Explanation found{.victim = victim, .place = place, .failure = message.failure};
  if (!message.failure) return found;
  const Failure& failure = *message.failure;
  auto moment = moment_of(place, message.time);
  if (place.phase && !message.phase) moment.replace(0, 2, "in or just after");
  found.summary = fmt::format("`{}` ended {} {}{}{}.", failure.type, named(victim), moment,
                              failure.line ? fmt::format(", at `{}`", *failure.line) : "",
                              failure.function ? fmt::format(" in `{}`", *failure.function) : "");
  found.quotes = lines_of(failure);
  return found;
}

std::optional<Explanation> exception(const Scene& scene) {
  if (scene.failures.empty() || !scene.failures.front()->failure) return std::nullopt;
  // Launchers and peers fail because of the first. But the first process may have its own reason.
  const ProbeMessage* message = scene.failures.front();
  const ProbeMessage* last = scene.failures.back();
  const bool stands_alone =
      last->failure && last->pid == scene.summary.header.pid && !follows_from_another(*last);
  if (stands_alone) message = last;
  const bool was_told_to_end = points_to(scene.ending, SIGINT) || points_to(scene.ending, SIGTERM);
  if (was_told_to_end && message->pid != scene.summary.header.pid) return std::nullopt;

  Explanation found = of_failure(scene, *message);
  found.cause = "exception";
  if (mentions(*message, {"memoryerror", "can't allocate memory", "cannot allocate memory"})) {
    found.evidence.push_back("An allocation was refused. " + last_reading(scene.summary));
    found.remedy = "Check the size that was asked for, `ulimit -v` and `vm.overcommit_memory`.";
  }
  return found;
}

}  // namespace lowtide::endings
