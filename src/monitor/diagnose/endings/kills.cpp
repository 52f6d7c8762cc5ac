#include <fmt/format.h>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"
#include "monitor/diagnose/wording.h"
#include "monitor/recording/codec.h"
#include "monitor/summary/outcome.h"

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
  if (kill->victim.pid != scene.summary.header.pid && scene.ending.exit_code) {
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

}  // namespace lowtide::endings
