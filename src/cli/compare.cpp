#include "cli/commands.h"
#include "cli/compare_result.h"
#include "cli/console.h"
#include "monitor/runs/recorded_run.h"

namespace lowtide::cli {
namespace {

Side read_side(const fs::path& given) {
  const auto [summary, verdict, recording] = RecordedRun::read(given, say);
  return {recording, summary.header.command, isolate::Vitals::of(summary, verdict)};
}

}  // namespace

int compare(const CompareOptions& options) {
  const Sides sides{read_side(options.before), read_side(options.after)};
  give_result(in_format(sides, options.format));
  return 0;
}

}  // namespace lowtide::cli
