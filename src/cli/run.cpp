#include "cli/closing.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/roll_call.h"
#include "monitor/runs/run_folder.h"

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

int run(const RunPlan& plan, const std::optional<fs::path>& output) {
  RunFolder folder(output);
  std::optional<Run> run;
  try {
    run.emplace(plan, folder.path().value_or("."));
  } catch (const LaunchError& error) {
    folder.discard();
    say(error.what());
    return error.code() == ENOENT ? exit_code::not_found : exit_code::not_runnable;
  }
  say(folder.announcement());
  Journal journal(folder.take_file(), say);
  run->watch(journal, [&](int attempts) {
    const auto shared = folder.shared_with_others();
    const auto own = folder.path();
    return shared && own ? call_the_roll(*shared, *own, attempts) : Run::Roll::all_have_ended;
  });
  give_closing_report(journal.summary(), folder);

  const bool was_interrupted = run->was_interrupted();
  run.reset();
  if (was_interrupted) pass_on_ctrl_c();
  return exit_code_for(journal.summary().ending);
}

}  // namespace lowtide::cli
