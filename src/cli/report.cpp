#include "report/report.h"

#include <utility>

#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/recorded_run.h"

namespace lowtide::cli {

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
  const bool has_failed =
      run.diagnosis.has_problem() || run.summary.ending.outcome == Outcome::gpu_oom;
  return command.check && has_failed ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
