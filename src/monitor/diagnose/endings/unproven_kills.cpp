#include <fmt/format.h>

#include <csignal>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"
#include "monitor/diagnose/wording.h"
#include "monitor/summary/outcome.h"

namespace lowtide::endings {
namespace {

const char* what_the_ending_shows(const Ending& ending) {
  if (ending.outcome == Outcome::over_limit) return "lowtide ended the job, not the kernel.";
  if (was_ended_by_lowtide(ending)) return "lowtide stopped the job, not the kernel.";
  if (ending.outcome == Outcome::running) return "The job has not ended.";
  if (points_to(ending, SIGKILL)) return "Nothing proves who sent the SIGKILL.";
  if (!ending.signal && !ending.exit_code) {
    return "How the job ended was not seen, so an OOM kill is neither shown nor ruled out.";
  }
  return "The job's first process was not OOM-killed.";
}

/// For a run in which no kill hit the job.
std::string what_the_kernel_shows(const RunSummary& summary) {
  const Lookout lookout = summary.clues.lookout.value_or(Lookout{});
  const auto others = summary.clues.inquest ? summary.clues.inquest->other_kills : 0;
  if (!lookout.kernel_log && !lookout.counter) {
    return fmt::format(
        "Neither the kernel's log nor its counters were read; on that machine, `{}` "
        "shows what it killed.",
        journal_command(summary.header));
  }
  const auto source = lookout.kernel_log
                          ? "The kernel's log"
                          : fmt::format("The kernel's count in `{}`", lookout.counter.value_or(""));
  if (others > 0) {
    return fmt::format("{} shows {} during the run, but none that can be tied to this job.", source,
                       counted(others, "kill"));
  }
  const bool is_over =
      summary.ending.outcome != Outcome::lost && summary.ending.outcome != Outcome::running;
  return fmt::format("{} shows no kill {}.", source,
                     is_over ? "during the run" : "of its processes while it was recorded");
}

}  // namespace

std::optional<Explanation> sigkill(const Scene& scene) {
  const auto tells_of_one = [](const ProbeMessage* message) {
    return mentions(*message, {"killed by signal: killed", "sigkill"});
  };
  const bool took_a_child = !scene.failures.empty() && tells_of_one(scene.failures.front());
  const bool took_the_job = points_to(scene.ending, SIGKILL) && !was_ended_by_lowtide(scene.ending);
  if (!took_the_job && !took_a_child) return std::nullopt;
  const char* what =
      scene.ending.signal ? "SIGKILL ended the job" : "Code 137 is how a shell tells of SIGKILL";
  if (!took_the_job) what = "The job's exception says that SIGKILL ended one of its processes";
  Explanation found{
      .cause = "sigkill",
      .confidence = scene.ending.signal ? Confidence::confirmed : Confidence::likely,
      .summary =
          fmt::format("{}, and nothing proves who sent it. A scheduler or a person can.", what),
      .remedy = "Look in the scheduler's or the container's log for a time limit or an eviction."};
  if (took_a_child) {
    const Explanation raised = of_failure(scene, *scene.failures.front());
    found.failure = raised.failure;
    found.quotes = raised.quotes;
  }
  if (scene.clues.kills.empty()) found.evidence.push_back(what_the_kernel_shows(scene.summary));
  if (const auto& last = scene.summary.last) {
    found.place = last->place;
    found.evidence.push_back(last_reading(scene.summary));
  }
  return found;
}

}  // namespace lowtide::endings

std::string lowtide::account_of_kills(const RunSummary& summary) {
  using namespace endings;
  const auto& aftermath = summary.clues.aftermath;
  if (aftermath && !aftermath->kills.empty()) return of_kill(aftermath->kills.front()).summary;
  if (const OomKill* kill = last_kill(summary.clues.kills)) return of_kill(*kill).summary;
  return fmt::format("{} {}", what_the_ending_shows(summary.ending),
                     what_the_kernel_shows(summary));
}
