#include "report/messages.h"

#include <fmt/format.h>

#include "base/shell.h"
#include "base/text.h"
#include "monitor/trials/launcher.h"
#include "platform/machine.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"
#include "report/trials/trials.h"

namespace lowtide::messages {
namespace {

std::string describe(const Finding& finding) {
  const CauseText text = text_of(finding);
  const auto place = finding.location ? "At " + *finding.location + ": " : "";
  return fmt::format("warning ({}): {} {}{}", name_of(finding.cause), text.summary, place,
                     text.all_remedies());
}

std::string describe(const Alarm& alarm) {
  return "asking the job to save and stop. " + describe_alarm(alarm);
}

std::string describe(const StopEvent& event) {
  const auto save = event.files.empty() ? "a save" : "the writing of " + event.files;
  switch (event.remark) {
    case StopRemark::waits_for_save:
      return "the end of the job waits for " + save;
    case StopRemark::interrupts_save:
      return "the job was ended during " + save + ", which may be torn";
    case StopRemark::did_not_exit:
      break;
  }
  return std::string("the job had stopped but did not exit, so it was ") +
         (this_os == Os::windows ? "ended" : "sent SIGTERM");
}

std::string describe(const RestartEvent& event) {
  return fmt::format("restarting the job ({} of at most {})", event.restart, event.max_restarts);
}

std::string why_no_restart(const NoRestartEvent& event) {
  switch (event.reason) {
    case NoRestartReason::restarts_used_up:
      return fmt::format("--restart {} is used up", event.max_restarts);
    case NoRestartReason::no_step_taken:
      return "it made no progress: it stopped before its first step";
    case NoRestartReason::did_not_resume:
      return "it made no progress: it did not resume from anything that the attempt before had "
             "saved";
    case NoRestartReason::node_has_left:
      return "another node's job has ended for good";
    case NoRestartReason::exit_requested:
      return this_os == Os::windows ? "it was interrupted" : "it was sent a signal to end";
    case NoRestartReason::launch_failed:
      break;
  }
  return event.launch_error;
}

std::string describe(const NoRestartEvent& event) {
  return "the job is not restarted: " + why_no_restart(event);
}

std::string describe(const RendezvousTimeout& /*event*/) {
  return "another node's job has not ended, and is waited for no longer";
}

std::string describe_variant(const trials::Experiment& experiment, trials::Variant variant) {
  if (variant == experiment.original()) return "the original";
  if (variant.empty()) return "all inputs minimal";
  return list_inputs(experiment, variant) + " restored";
}

}  // namespace

std::string recording_to(const RunFolder& folder) {
  if (const auto& failure = folder.failure()) {
    return "the job goes on, but is not recorded: " + *failure;
  }
  return "recording to " + folder.path().value_or("").string() +
         (folder.has_joined() ? ", as another node of the run that is under way there" : "");
}

std::string job_event(const JobEvent& event) {
  return std::visit([](const auto& one) { return describe(one); }, event);
}

std::string page_written(const std::filesystem::path& page) {
  return "the full report, with a timeline, is " + page.string();
}

std::string page_failed(const std::string& reason) {
  return "there is no HTML report: " + reason;
}

std::string one_of_several_nodes(const std::filesystem::path& shared_folder) {
  return fmt::format("this is one node; `lowtide report {}` covers them all",
                     shell_join({shared_folder.string()}, this_os));
}

std::string read_problem(const ReadProblem& problem) {
  switch (problem.kind) {
    case ReadProblem::Kind::damaged_lines:
      return fmt::format("{} is damaged ({}); the report leaves out {} line{}",
                         problem.recording.string(), problem.detail, problem.damaged_lines,
                         problem.damaged_lines == 1 ? "" : "s");
    case ReadProblem::Kind::cut_off:
      return problem.recording.string() +
             " is cut off in the middle of a line, by a crash or an incomplete copy; the report "
             "covers what is there";
    case ReadProblem::Kind::node_left_out:
      break;
  }
  return problem.detail;
}

std::vector<std::string> experiment_start(const trials::Experiment& experiment,
                                          const trials::ExperimentFolder& folder) {
  constexpr std::int64_t min_useful_epochs = 6;  // two to warm up, and four to compare
  const StopConditions& conditions = experiment.stop_conditions;
  std::vector<std::string> lines;
  if (experiment.allow_writes && !trials::mentions(experiment.command, trials::run_dir_name)) {
    lines.emplace_back(
        "warning: the command has no {run_dir}, so the runs could overwrite your real checkpoints, "
        "or resume from each other; use it as the job's output folder");
  }
  if (conditions.epochs && *conditions.epochs < min_useful_epochs) {
    lines.push_back(
        fmt::format("warning: with fewer than {} epochs, growth is hard to tell from warm-up",
                    min_useful_epochs));
  }
  const auto length = conditions.epochs ? format_count(*conditions.epochs, "epoch")
                                        : format_duration(conditions.duration.value_or(0));
  lines.push_back(
      fmt::format("{} {}; each run ends after {}, or at a limit of {}",
                  folder.has_finished_runs() ? "resuming the experiment in" : "recording to",
                  folder.path().string(), length, format_size(conditions.memory.value_or(0))));
  return lines;
}

std::string experiment_interrupted(const trials::ExperimentFolder& folder) {
  return "interrupted; to resume, give the same command with -o " +
         shell_join({folder.path().string()}, this_os);
}

std::string trial_start(const trials::Experiment& experiment, const trials::Trial& trial) {
  return fmt::format("run {}: {}", trial.number, describe_variant(experiment, trial.variant));
}

std::string trial_outcome(const trials::Experiment& experiment, const trials::Trial& trial) {
  auto run = fmt::format("run {}", trial.number);
  if (trial.is_reused) run += " (" + describe_variant(experiment, trial.variant) + ", done before)";
  if (const auto reason = why_inconclusive(trial)) return run + " is inconclusive: it " + *reason;
  if (trial.outcome == trials::TrialOutcome::reproduced) return run + " has the problem";
  if (trial.outcome == trials::TrialOutcome::healthy) return run + " does not have the problem";
  return run + " is too close to call, so it is repeated";
}

std::string trial_start_failure(const trials::Trial& trial, const std::string& reason) {
  return fmt::format("run {}: {}", trial.number, reason);
}

std::string trial_unreadable(const trials::Trial& trial, const std::string& reason) {
  return fmt::format("run {} is done again: {}", trial.number, reason);
}

std::string trial_status(const StopConditions& conditions, const std::optional<Sample>& sample) {
  if (!sample) return "  starting";
  std::string progress = format_duration(sample->time);
  if (conditions.duration) progress += " of " + format_duration(*conditions.duration);
  if (conditions.epochs) {
    progress += sample->place.epoch == 0
                    ? ", no epoch seen yet"
                    : fmt::format(", epoch {} of {}", sample->place.epoch, *conditions.epochs);
  }
  return fmt::format("  {}, {}", progress, format_size(sample->usage.total()));
}

std::string simulation_start(const fit::Question& question, const fit::RunRequest& request,
                             const std::filesystem::path& folder) {
  std::string what = "the job";
  if (question.largest && request.value) {
    what = fmt::format("{} = {}", question.largest->name, *request.value);
  }
  if (request.mode == fit::Mode::spare) what += " with memory to spare";
  if (request.mode == fit::Mode::least) what += " in the best case";
  return fmt::format("simulating {}, in {}", what, folder.string());
}

}  // namespace lowtide::messages
