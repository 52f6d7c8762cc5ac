#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/run_folder.h"
#include "platform/child_process.h"
#include "platform/terminal.h"
#include "report/messages.h"

namespace lowtide::cli {
namespace {

int exit_code_for(const Ending& ending) {
  if (ending.outcome == Outcome::stopped) return 0;
  if (ending.outcome == Outcome::rescued) return exit_code::rescued;
  if (ending.outcome == Outcome::over_limit) return exit_code::over_limit;
  if (ending.signal) return exit_code::signal_base + static_cast<int>(*ending.signal);
  return static_cast<int>(ending.exit_code.value_or(exit_code::own_failure));
}

}  // namespace

int execute(const RunCommand& command) {
  const SignalListener signals;  // first, since a write past `ulimit -f` raises a signal
  RunFolder folder(command.output);
  std::optional<Run> run;
  try {
    run.emplace(command.plan, folder, signals);
  } catch (const LaunchError& error) {
    folder.discard();
    print_message(error.what());
    return error.code() == std::errc::no_such_file_or_directory ? exit_code::not_found
                                                                : exit_code::not_runnable;
  }
  print_message(messages::recording_to(folder));
  RunLog log(folder.take_file(), print_message);
  ReportPage page(folder, log);
  run->watch(log, folder, messages::job_event);
  print_closing_report(log.history(), folder, page);

  const bool was_interrupted = run->was_interrupted();
  run.reset();  // cleans up now, since pass_on_ctrl_c() may not return
  if (was_interrupted) pass_on_ctrl_c();
  return exit_code_for(log.summary().ending);
}

}  // namespace lowtide::cli
