#include "cli/commands.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/store/staged_file.h"
#include "checkpoint/store/verify.h"
#include "monitor/runs/recorded_run.h"
#include "monitor/runs/run_folder.h"
#include "monitor/trials/trial_runner.h"
#include "platform/child_process.h"
#include "platform/folder.h"
#include "platform/terminal.h"
#include "report/messages.h"

namespace lowtide::cli {
namespace {

void print_read_problem(const ReadProblem& problem) {
  print_message(messages::read_problem(problem));
}

/// Writes to stdout. Throws SystemError, with `failure` as the start of its message.
void print_result(std::string_view text, const char* failure = "cannot write the result") {
  if (const auto error = write_stdout(text)) throw SystemError(failure, error);
}

/// Replaces the last line, if stderr is a terminal. An empty text clears the line.
void show_status(std::string_view text) {
  const auto width = terminal_width();
  if (!width) return;
  if (*width > 0) text = text.substr(0, *width - 1);  // a line that wrapped could not be replaced
  write_stderr('\r' + std::string(text) + "\x1b[K");
}

void save_page(const fs::path& folder, const RunSummary& summary, const Diagnosis& diagnosis) {
  // `lowtide report` finds the latest run by its folder's modification time. That must stay the
  // time at which the run started.
  std::error_code error;
  const auto started = fs::last_write_time(folder, error);
  try {
    const auto path = folder / page_file_name;
    // -o may name any folder, so a file of this name may be the user's own.
    if (path_exists(path)) throw Error(path.string() + " exists already");
    StagedFile file(path);
    write_report([&](std::string_view text) { file.write(text); }, Format::html, summary,
                 diagnosis);
    file.sync_contents();
    file.commit();
    print_message(messages::page_written(path));
  } catch (const std::exception& failure) {
    print_message(messages::page_failed(failure.what()));
  }
  if (!error) fs::last_write_time(folder, started, error);
}

/// Ends `run` and `attach`: saves the HTML page in the run's folder, and prints the text report. A
/// page that cannot be saved costs only a message.
void print_closing_report(const RunHistory& history, const RunFolder& folder) {
  const Diagnosis diagnosis = diagnose(history);
  if (const auto path = folder.path()) save_page(*path, history.summary, diagnosis);
  if (const auto shared = folder.shared_with_others()) {
    print_message(messages::one_of_several_nodes(*shared));
  }
  write_stderr('\n' + closing_report(history.summary, diagnosis));
}

int exit_code_for(const Ending& ending) {
  if (ending.outcome == Outcome::stopped) return 0;
  if (ending.outcome == Outcome::rescued) return exit_code::rescued;
  if (ending.outcome == Outcome::over_limit) return exit_code::over_limit;
  if (ending.signal) return exit_code::signal_base + static_cast<int>(*ending.signal);
  return static_cast<int>(ending.exit_code.value_or(exit_code::own_failure));
}

trials::TrialListener console_listener(const trials::Experiment& experiment) {
  using trials::Trial;
  return {
      .on_start =
          [&](const Trial& trial) { print_message(messages::trial_start(experiment, trial)); },
      .on_status =
          [&](const std::optional<Sample>& sample) {
            show_status(messages::trial_status(experiment.stop_conditions, sample));
          },
      .on_status_end = [] { show_status(""); },
      .on_outcome =
          [&](const Trial& trial) { print_message(messages::trial_outcome(experiment, trial)); },
      .on_start_failure =
          [](const Trial& trial, const std::string& reason) {
            print_message(messages::trial_start_failure(trial, reason));
          },
      .on_unreadable =
          [](const Trial& trial, const std::string& reason) {
            print_message(messages::trial_unreadable(trial, reason));
          },
      .on_read_problem = print_read_problem};
}

std::string progress_bar(Bytes done, Bytes total) {
  constexpr Bytes width = 30;
  std::string bar(static_cast<std::size_t>(width * done / total), '#');
  bar.resize(width, ' ');
  return '[' + bar + "] " + format_size(done) + " of " + format_size(total);
}

}  // namespace

void print_message(const std::string& text) {
  write_stderr("lowtide: " + printable(text) + '\n');
}

int execute(const RunCommand& command) {
  RunFolder folder(command.output);
  std::optional<Run> run;
  try {
    run.emplace(command.plan, folder);
  } catch (const LaunchError& error) {
    folder.discard();
    print_message(error.what());
    return error.code() == std::errc::no_such_file_or_directory ? exit_code::not_found
                                                                : exit_code::not_runnable;
  }
  print_message(messages::recording_to(folder));
  RunLog log(folder.take_file(), print_message);
  run->watch(log, folder, messages::job_event);
  print_closing_report(log.history(), folder);

  const bool was_interrupted = run->was_interrupted();
  run.reset();  // cleans up now, since pass_on_ctrl_c() may not return
  if (was_interrupted) pass_on_ctrl_c();
  return exit_code_for(log.summary().ending);
}

int execute(const AttachCommand& command) {
  Attachment attachment(command.pid);
  RunFolder folder(command.output);
  print_message(messages::recording_to(folder));
  RunLog log(folder.take_file(), print_message);
  attachment.watch(log, messages::job_event);
  print_closing_report(log.history(), folder);
  return 0;
}

int execute(const ReportCommand& command) {
  const auto run = RecordedRun::read(command.folder, print_read_problem);
  std::string buffer;  // the report comes in many small pieces
  const auto flush = [&] { print_result(std::exchange(buffer, {}), "cannot write the report"); };
  const auto write = [&](std::string_view text) {
    buffer += text;
    if (std::ssize(buffer) >= 64 * KiB) flush();
  };
  write_report(write, command.format, run.summary, run.diagnosis);
  flush();
  return command.check && run.diagnosis.has_problem() ? exit_code::problem_found : 0;
}

int execute(const CompareCommand& command) {
  const auto read = [](const std::filesystem::path& folder) {
    const auto run = RecordedRun::read(folder, print_read_problem);
    return ComparedRun{run.recording, run.summary.header.command,
                       trials::RunMetrics::of(run.summary, run.diagnosis)};
  };
  const ComparedRun before = read(command.before);
  print_result(comparison_report(command.format, before, read(command.after)));
  return 0;
}

int execute(const IsolateCommand& command) {
  trials::TrialRunner runner(command.experiment, command.output);
  const auto& experiment = runner.experiment();
  const auto& folder = runner.folder();
  for (const auto& line : messages::experiment_start(experiment, folder)) print_message(line);
  try {
    const auto result = runner.run(console_listener(experiment));
    print_result(
        experiment_report(command.format, {experiment.without_secrets(), folder.path(), result}));
    return 0;
  } catch (const trials::Interruption& interruption) {
    print_message(messages::experiment_interrupted(folder));
    if (interruption.is_ctrl_c) pass_on_ctrl_c();
    return exit_code::signal_base + interruption.signal;
  }
}

int execute(const VerifyCommand& command) {
  bool has_bar = false;
  ProgressMeter meter([&](Bytes done, Bytes total) {
    if (total == 0) return;
    show_status(progress_bar(done, total));
    has_bar = true;
  });
  Health worst = Health::good;
  bool has_write_failed = false;
  for (const std::string& path : command.paths) {
    verify_path(path, meter, [&](const VerifyResult& result) {
      if (std::exchange(has_bar, false)) show_status("");
      meter.restart();
      worst = std::max(worst, result.health);
      if (write_stdout(printable(result.summary) + '\n')) has_write_failed = true;
    });
  }
  if (has_write_failed) throw Error("cannot write the results");
  if (worst == Health::unreadable) return exit_code::bad_input;
  return worst == Health::damaged ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
