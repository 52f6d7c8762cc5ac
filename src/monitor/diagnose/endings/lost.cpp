#include <fmt/format.h>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"
#include "monitor/diagnose/wording.h"

namespace lowtide::endings {
namespace {

const char* what_became_of_the_machine(const Aftermath& aftermath) {
  switch (aftermath.boot) {
    case Aftermath::Boot::same:
      if (aftermath.job_lives) return "lowtide itself was killed, and the job is still running";
      return "the machine has not restarted since, so lowtide itself was killed";
    case Aftermath::Boot::later:
      return "the machine has restarted since, as after a freeze, a crash or a power cut";
    case Aftermath::Boot::elsewhere:
      return "it was made on another machine, where `lowtide report` could tell more";
    case Aftermath::Boot::unknown:
      break;
  }
  return "the machine froze or lost power, or lowtide was killed";
}

Explanation with_no_killer(const Scene& scene, const Aftermath& aftermath, std::string stop) {
  const RunSummary& summary = scene.summary;
  Explanation found{.cause = "lost", .summary = std::move(stop), .quotes = aftermath.other_lines};
  if (const auto& last = summary.last) {
    found.place = last->place;
    found.evidence.push_back(last_reading(summary));
  }
  if (aftermath.watcher_was_killed) found.evidence.emplace_back("An OOM killer took lowtide.");
  if (aftermath.cgroup_kills) {
    const bool as_one = scene.clues.lookout && scene.clues.lookout->whole_group;
    found.evidence.push_back(
        fmt::format("The job's cgroup has counted {} since then{}.",
                    counted(*aftermath.cgroup_kills, "OOM kill"),
                    as_one ? ", and `memory.oom.group` makes one take all its processes" : ""));
    if (as_one && !aftermath.job_lives) {
      found.cause = "kernel-oom";
      found.confidence = Confidence::likely;
      found.summary += " The kernel's OOM killer probably took it with the job.";
    }
  }
  if (!found.quotes.empty()) {
    found.evidence.emplace_back(
        "These kills came at about that time, but are not tied to the job.");
  } else if (aftermath.has_log && !aftermath.watcher_was_killed) {
    found.evidence.emplace_back("As far as they could be read, the system's logs name no kill.");
  }
  found.remedy = fmt::format(
      "On that machine, `{}` shows what was logged. If memory was short, `--limit` or `--rescue` "
      "ends the job in time.",
      journal_command(summary.header));
  return found;
}

}  // namespace

std::optional<Explanation> lost(const Scene& scene) {
  if (scene.ending.outcome != Outcome::lost) return std::nullopt;
  const RunSummary& summary = scene.summary;
  const Aftermath aftermath = scene.clues.aftermath.value_or(Aftermath{});
  auto stop =
      fmt::format("The recording stops {}: {}.",
                  moment_of(summary.last ? summary.last->place : Place{}, summary.duration()),
                  what_became_of_the_machine(aftermath));
  if (aftermath.kills.empty()) return with_no_killer(scene, aftermath, std::move(stop));

  Explanation found = of_kill(aftermath.kills.front());
  found.fatal = !aftermath.job_lives;
  found.evidence.push_back(aftermath.watcher_was_killed
                               ? "lowtide was killed too, which is why the recording stops."
                               : std::move(stop));
  return found;
}

}  // namespace lowtide::endings
