#include <fmt/format.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/isolate_result.h"
#include "cli/isolate_wording.h"
#include "monitor/trials/safe_limit.h"
#include "monitor/trials/trial_runner.h"

namespace lowtide::cli {
namespace {

using isolate::ExperimentFolder;
using isolate::Interruption;

constexpr std::int64_t fewest_useful_epochs = 6;  // two to warm up, and four to compare

void announce(const isolate::Experiment& experiment, const ExperimentFolder& folder) {
  const Bounds& bounds = experiment.bounds;
  if (!experiment.mentions(isolate::run_dir_name)) {
    say("warning: the command has no {run_dir}, so the runs could overwrite your real checkpoints, "
        "or resume from each other; use it as the job's output folder");
  }
  if (bounds.epochs && *bounds.epochs < fewest_useful_epochs) {
    say(fmt::format("warning: with fewer than {} epochs, growth is hard to tell from warm-up",
                    fewest_useful_epochs));
  }
  say(fmt::format("{} {}; each run ends after {}, or at a limit of {}",
                  folder.has_finished_runs() ? "resuming the experiment in" : "recording to",
                  folder.path().string(), describe_length(bounds),
                  format_size(bounds.memory.value_or(0))));
}

int leave(const Interruption& interruption, const ExperimentFolder& folder) {
  say(fmt::format("interrupted; to resume, give the same command with -o {}",
                  shell_line({folder.path()})));
  if (interruption.signal == SIGINT && interruption.is_from_terminal) pass_on_ctrl_c();
  return exit_code::signal_base + interruption.signal;
}

}  // namespace

int isolate_inputs(IsolateOptions options, const std::optional<fs::path>& output) {
  isolate::Experiment& experiment = options.experiment;
  experiment.check();
  Bounds& bounds = experiment.bounds;
  if (!bounds.epochs && !bounds.duration) bounds.epochs = default_epochs;
  ExperimentFolder folder(output, experiment);
  // Not part of the experiment's identity: another amount is available when it resumes.
  if (!bounds.memory) bounds.memory = isolate::safe_limit("/", ::getpid());

  const auto on_start = [&](const isolate::Trial& trial) {
    say(fmt::format("run {}: {}", trial.number, describe_variant(experiment, trial.variant)));
  };
  isolate::TrialRunner runner(experiment, folder, {say, on_start, show_status});
  announce(experiment, folder);
  const isolate::Bench bench{
      .run = [&](isolate::Variant variant) { return runner.run(variant); },
      .on_call = [&](const isolate::Trial& trial) { say(describe_progress(experiment, trial)); }};
  try {
    const auto result = isolate::investigate(experiment.original(), bench);
    const Isolation isolation{experiment.without_secrets(), folder.path(), result};
    give_result(in_format(isolation, options.format));
  } catch (const Interruption& interruption) {
    return leave(interruption, folder);
  }
  return 0;
}

}  // namespace lowtide::cli
