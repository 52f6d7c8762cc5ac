#include <cctype>

#include "monitor/recording/codec.h"
#include "monitor/summary/outcome.h"
#include "platform/signals.h"
#include "report/endings/endings.h"
#include "report/findings/phrases.h"

// The sentences on a job that was killed, or whose recording stops.
namespace lowtide {
namespace {

/// The end of a sentence: ": its cgroup reached its limit of 2 GiB", or empty.
std::string format_shortage(const OomKill& kill) {
  const auto cgroup = kill.cgroup ? fmt::format("the cgroup `{}`", *kill.cgroup) : "its cgroup";
  if (kill.killer == OomKiller::systemd_oomd) return ": it chose " + cgroup;
  if (kill.killer == OomKiller::earlyoom) return ": the machine was low on memory";
  if (kill.source == LimitSource::cgroup) {
    return fmt::format(": {} reached its limit{}", cgroup,
                       kill.limit ? " of " + format_size(*kill.limit) : "");
  }
  if (kill.source != LimitSource::machine) return "";
  return fmt::format(": the machine ran out of {}memory",
                     kill.limit ? fmt::format("its {} of ", format_size(*kill.limit)) : "");
}

std::string describe_kill(const OomKill& kill, const Wording& wording) {
  return fmt::format(
      "{} {}killed {} {}{}.",
      kill.killer == OomKiller::kernel ? "The kernel's OOM killer" : name_of(kill.killer),
      kill.inferred ? "probably " : "", format_victim(kill.victim, wording),
      format_moment(kill.place, kill.time, wording), format_shortage(kill));
}

/// "The job ran out of the container's 2 GiB of RAM in epoch 3, and was killed."
std::string describe_kill_plainly(const OomKill& kill, const Wording& wording, bool is_fatal) {
  std::string victim = is_fatal ? "" : "one of its processes ";
  if (kill.victim.role == Role::worker) victim = "a data loader worker ";
  return fmt::format(
      "The job {}ran out of {} {}, and {}was killed.", kill.inferred ? "probably " : "",
      kill.source && kill.limit ? name_limit(*kill.source, *kill.limit) + " of RAM" : "RAM",
      format_moment_plainly(kill.place, kill.time, wording), victim);
}

/// The boot's id finds the OOM killers' log even after a freeze and a reboot.
std::string journalctl_command(std::string boot_id) {
  std::erase_if(boot_id, [](unsigned char letter) { return std::isxdigit(letter) == 0; });
  return fmt::format("sudo journalctl{} | grep -i oom",
                     boot_id.size() == 32 ? " -b " + boot_id : "");
}

std::string describe_kernel_record(const evidence::KernelRecord& kernel) {
  if (!kernel.sources.kernel_log && !kernel.sources.counter) {
    return fmt::format(
        "Neither the kernel's log nor its counters were read; on that machine, `{}` shows what it "
        "killed.",
        journalctl_command(kernel.boot_id));
  }
  const auto source = kernel.sources.kernel_log ? "The kernel's log"
                                                : fmt::format("The kernel's count in `{}`",
                                                              kernel.sources.counter.value_or(""));
  if (kernel.other_kills > 0) {
    return fmt::format("{} shows {} during the run, but none that can be tied to this job.", source,
                       format_count(kernel.other_kills, "kill"));
  }
  return fmt::format(
      "{} shows no kill {}.", source,
      kernel.covers_whole_run ? "during the run" : "of its processes while it was recorded");
}

const char* what_the_outcome_shows(const Ending& ending) {
  if (ending.outcome == Outcome::over_limit) return "lowtide ended the job, not the kernel.";
  if (was_ended_by_lowtide(ending)) return "lowtide stopped the job, not the kernel.";
  if (ending.outcome == Outcome::running) return "The job has not ended.";
  if (was_ended_by_signal(ending, sigkill)) return "Nothing proves who sent the SIGKILL.";
  if (!ending.signal && !ending.exit_code) {
    return "How the job ended was not seen, so an OOM kill is neither shown nor ruled out.";
  }
  return "The job's first process was not OOM-killed.";
}

const char* why_the_recording_stops(const PostMortem& post_mortem) {
  switch (post_mortem.boot) {
    case PostMortem::Boot::same:
      if (post_mortem.job_is_alive)
        return "lowtide itself was killed, and the job is still running";
      return "the machine has not restarted since, so lowtide itself was killed";
    case PostMortem::Boot::rebooted:
      return "the machine has restarted since, as after a freeze, a crash or a power cut";
    case PostMortem::Boot::other_machine:
      return "it was made on another machine, where `lowtide report` could tell more";
    case PostMortem::Boot::unknown:
      break;
  }
  return "the machine froze or lost power, or lowtide was killed";
}

void write_kill(EndingWriter& out, const OomKill& kill) {
  out.text.summary = describe_kill_plainly(kill, out.explanation.wording, out.explanation.fatal);
  out.evidence("{}", describe_kill(kill, out.explanation.wording));
  out.text.quotes = kill.log;
  if (const auto bytes = kill.victim.bytes) {
    const bool is_exact = !kill.log.empty() && kill.killer != OomKiller::systemd_oomd;
    out.evidence("It held {}{}.", format_size(*bytes), is_exact ? "" : " when last read");
  }
  if (kill.whole_group && kill.killer == OomKiller::kernel) {
    out.evidence("`memory.oom.group` is set, so the whole cgroup went with it.");
  }
  if (kill.counter && kill.log.empty()) {
    out.evidence(
        "The kernel's log was not to be had, but `oom_kill` in `{}` rose as the process ended.",
        *kill.counter);
  }

  out.remedy("{}", need_less);
  if (kill.killer == OomKiller::systemd_oomd) {
    out.setting("Run the job in a unit that systemd-oomd does not manage.");
  } else if (kill.source == LimitSource::cgroup) {
    out.setting("Raise the container's limit (Docker's `--memory`, Slurm's `--mem`).");
  }
  if (out.explanation.wording.has_epochs) {
    out.setting("`lowtide run --rescue` saves the job before such a kill.");
  }
}

void write_kills(EndingWriter& out, const evidence::Kills& kills) {
  write_kill(out, kills.first);
  if (kills.victim_count < 2) return;
  out.evidence("There were {} victims in all; another was {}.", kills.victim_count,
               format_victim(kills.other_victim, out.explanation.wording));
}

}  // namespace

void write(EndingWriter& out, const evidence::FatalKill& fatal) {
  write_kills(out, fatal.kills);
  if (!fatal.exit_code) return;
  out.evidence("The job then {}exited with code {}.",
               fatal.exception_type ? fmt::format("raised `{}` and ", *fatal.exception_type) : "",
               *fatal.exit_code);
}

void write(EndingWriter& out, const evidence::SurvivedKill& survived) {
  write_kills(out, survived.kills);
  if (survived.job_went_on) out.summary("The job went on without it.");
}

void write(EndingWriter& out, const evidence::LostRecording& lost) {
  const PostMortem& post_mortem = lost.post_mortem;
  const auto stop =
      fmt::format("The recording stops {}: {}.",
                  format_moment_plainly(lost.place, lost.time, out.explanation.wording),
                  why_the_recording_stops(post_mortem));
  if (out.explanation.kill) {
    write_kill(out, *out.explanation.kill);
    out.text.evidence.push_back(post_mortem.watcher_was_killed
                                    ? "lowtide was killed too, which is why the recording stops."
                                    : stop);
    return;
  }

  out.text.summary = stop;
  if (out.explanation.cause == EndingCause::kernel_oom) {
    out.summary("The system probably killed it with the job, for lack of RAM.");
  }
  out.write_last_reading();
  if (post_mortem.watcher_was_killed) out.evidence("An OOM killer took lowtide.");
  if (const auto kills = post_mortem.cgroup_kills) {
    out.evidence(
        "The job's cgroup has counted {} since then{}.", format_count(*kills, "OOM kill"),
        lost.kills_whole_group ? ", and `memory.oom.group` makes one take all its processes" : "");
  }
  if (out.explanation.wording.os == Os::windows) {
    out.remedy(
        "On that machine, Event Viewer's System log shows a crash or a power cut, and its event "
        "2004 shows that memory was short. Then `--limit` or `--rescue` ends the job in time.");
    return;
  }
  out.text.quotes = post_mortem.unattributed_lines;
  if (!out.text.quotes.empty()) {
    out.evidence("These kills came at about that time, but are not tied to the job.");
  } else if (post_mortem.could_read_logs && !post_mortem.watcher_was_killed) {
    out.evidence("As far as they could be read, the system's logs name no kill.");
  }
  out.remedy(
      "On that machine, `{}` shows what was logged. If memory was short, `--limit` or `--rescue` "
      "ends the job in time.",
      journalctl_command(lost.boot_id));
}

void write(EndingWriter& out, const evidence::UnattributedKill& kill) {
  using Sign = evidence::UnattributedKill::Sign;
  const char* sign = "The job's exception says that SIGKILL ended one of its processes";
  if (kill.sign == Sign::signal) sign = "SIGKILL ended the job";
  if (kill.sign == Sign::exit_code) sign = "Code 137 is how a shell tells of SIGKILL";
  out.summary("The job was killed, and nothing proves by whom or that memory ran out.");
  const bool is_notebook = out.explanation.wording.is_notebook;
  out.summary("{}", is_notebook ? "A restart of a busy kernel looks the same."
                                : "A scheduler or a person can do that too.");
  out.quote_exception();
  if (kill.kernel) out.text.evidence.push_back(describe_kernel_record(*kill.kernel));
  if (kill.sign == Sign::vanished) {
    out.evidence("It ran no exit handler, and only its parent saw what ended it.");
  } else {
    out.evidence("{}, and nothing proves who sent it.", sign);
  }
  out.write_last_reading();
  out.remedy(
      "{}",
      is_notebook
          ? "Look in the log of the notebook's server."
          : "Look in the scheduler's or the container's log for a time limit or an eviction.");
}

void write_kill_beside(EndingWriter& out, const evidence::SurvivedKill& survived) {
  const OomKill& kill = survived.kills.first;
  out.evidence("{}{}", describe_kill(kill, out.explanation.wording),
               survived.job_went_on ? " The job went on without it." : "");
  out.text.quotes.insert(out.text.quotes.end(), kill.log.begin(), kill.log.end());
}

std::string describe_oom_kills(const RunSummary& summary) {
  const Wording wording = summary.wording();
  if (wording.os == Os::windows) return "Windows has no OOM killer: it refuses memory instead.";
  const auto& post_mortem = summary.ending_records.post_mortem;
  if (post_mortem && !post_mortem->kills.empty())
    return describe_kill(post_mortem->kills.front(), wording);
  if (const OomKill* kill = summary.ending_records.last_kill())
    return describe_kill(*kill, wording);
  return fmt::format("{} {}", what_the_outcome_shows(summary.ending),
                     describe_kernel_record(evidence::KernelRecord::of(summary)));
}

}  // namespace lowtide
