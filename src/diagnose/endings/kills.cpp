#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "diagnose/endings/endings.h"
#include "diagnose/outcome.h"
#include "diagnose/wording.h"
#include "recording/codec.h"

namespace lowtide::endings {
namespace {

std::string the_killer(const OomKill& kill) {
  return std::string(kill.killer == Killer::kernel ? "The kernel's OOM killer"
                                                   : name_of(kill.killer));
}

std::string the_shortage(const OomKill& kill) {
  const auto cgroup = kill.cgroup ? fmt::format("the cgroup `{}`", *kill.cgroup) : "its cgroup";
  const auto size = kill.limit ? " of " + format_size(*kill.limit) : "";
  if (kill.killer == Killer::systemd_oomd) return fmt::format(": it chose {}", cgroup);
  if (kill.killer == Killer::earlyoom) return ": the machine was low on memory";
  if (kill.source == LimitSource::cgroup)
    return fmt::format(": {} reached its limit{}", cgroup, size);
  if (kill.source != LimitSource::machine) return "";
  return fmt::format(": the machine ran out of {}memory",
                     kill.limit ? fmt::format("its {} of ", format_size(*kill.limit)) : "");
}

std::string the_remedy(const OomKill& kill) {
  std::string remedy = "Give the job more memory, or make it need less.";
  if (kill.source == LimitSource::cgroup) {
    remedy = "Raise the limit (a container's or Slurm's memory), or make the job need less.";
  }
  if (kill.killer == Killer::systemd_oomd) {
    remedy = "Make the job need less, or run it in a unit that systemd-oomd does not manage.";
  }
  if (kill.victim.role == Role::worker) remedy += " Fewer workers or less prefetching would help.";
  return remedy + " `lowtide run --rescue` saves the job before such a kill.";
}

void tell_of_other_victims(const Clues& clues, const OomKill& first, Explanation& found) {
  if (clues.kill_count < 2) return;
  const auto& other = &first == &clues.kills.back() ? clues.kills.front() : clues.kills.back();
  found.evidence.push_back(fmt::format("There were {} victims in all; another was {}.",
                                       clues.kill_count, named(other.victim)));
}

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
std::string what_the_kernel_shows(const Account& account) {
  const Lookout lookout = account.clues.lookout.value_or(Lookout{});
  const auto others = account.clues.inquest ? account.clues.inquest->other_kills : 0;
  if (!lookout.kernel_log && !lookout.counter) {
    return fmt::format(
        "Neither the kernel's log nor its counters were read; on that machine, `{}` "
        "shows what it killed.",
        journal_command(account.header));
  }
  const auto source = lookout.kernel_log
                          ? "The kernel's log"
                          : fmt::format("The kernel's count in `{}`", lookout.counter.value_or(""));
  if (others > 0) {
    return fmt::format("{} shows {} during the run, but none that can be tied to this job.", source,
                       counted(others, "kill"));
  }
  const bool is_over =
      account.ending.outcome != Outcome::lost && account.ending.outcome != Outcome::running;
  return fmt::format("{} shows no kill {}.", source,
                     is_over ? "during the run" : "of its processes while it was recorded");
}

}  // namespace

Explanation of_kill(const OomKill& kill) {
  Explanation found{
      .cause = std::string(kill.killer == Killer::kernel ? "kernel-oom" : name_of(kill.killer)),
      .confidence = kill.inferred ? Confidence::likely : Confidence::confirmed,
      .summary =
          fmt::format("{} {}killed {} {}{}.", the_killer(kill), kill.inferred ? "probably " : "",
                      named(kill.victim), moment_of(kill.place, kill.time), the_shortage(kill)),
      .remedy = the_remedy(kill),
      .quotes = kill.log,
      .victim = kill.victim,
      .place = kill.place,
      .kill = kill};
  if (const auto bytes = kill.victim.bytes) {
    const bool is_exact = !kill.log.empty() && kill.killer != Killer::systemd_oomd;
    found.evidence.push_back(
        fmt::format("It held {}{}.", format_size(*bytes), is_exact ? "" : " when last read"));
  }
  if (kill.whole_group && kill.killer == Killer::kernel) {
    found.evidence.emplace_back("`memory.oom.group` is set, so the whole cgroup went with it.");
  }
  if (kill.counter && kill.log.empty()) {
    found.evidence.push_back(fmt::format(
        "The kernel's log was not to be had, but `oom_kill` in `{}` rose as the process ended.",
        *kill.counter));
  }
  return found;
}

std::optional<Explanation> fatal_kill(const Scene& scene) {
  const OomKill* kill = last_kill(scene.clues.kills);
  if (scene.ending.outcome != Outcome::oom_killed || kill == nullptr) return std::nullopt;
  Explanation found = of_kill(*kill);
  tell_of_other_victims(scene.clues, *kill, found);
  if (kill->victim.pid != scene.account.header.pid && scene.ending.exit_code) {
    const auto* failure = scene.failures.empty() ? nullptr : &scene.failures.front()->failure;
    const auto raised = failure != nullptr && failure->has_value()
                            ? fmt::format("raised `{}` and ", (*failure)->type)
                            : "";
    found.evidence.push_back(
        fmt::format("The job then {}exited with code {}.", raised, *scene.ending.exit_code));
  }
  return found;
}

std::optional<Explanation> survived_kill(const Scene& scene) {
  const OomKill* kill = last_kill(scene.clues.kills);
  if (kill == nullptr) return std::nullopt;
  Explanation found = of_kill(*kill);
  found.fatal = false;
  if (scene.ending.outcome != Outcome::lost) found.summary += " The job went on without it.";
  tell_of_other_victims(scene.clues, *kill, found);
  return found;
}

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
  if (scene.clues.kills.empty()) found.evidence.push_back(what_the_kernel_shows(scene.account));
  if (const auto& last = scene.account.last) {
    found.place = last->place;
    found.evidence.push_back(last_reading(scene.account));
  }
  return found;
}

}  // namespace lowtide::endings

std::string lowtide::account_of_kills(const Account& account) {
  using namespace endings;
  const auto& aftermath = account.clues.aftermath;
  if (aftermath && !aftermath->kills.empty()) return of_kill(aftermath->kills.front()).summary;
  if (const OomKill* kill = last_kill(account.clues.kills)) return of_kill(*kill).summary;
  return fmt::format("{} {}", what_the_ending_shows(account.ending),
                     what_the_kernel_shows(account));
}
