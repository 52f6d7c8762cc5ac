#include <algorithm>

#include "cli/commands.h"
#include "cli/compare_result.h"
#include "cli/console.h"
#include "cli/node_folders.h"
#include "cli/run_folder.h"

namespace lowtide::cli {
namespace {

Side read_side(const fs::path& given) {
  const auto run = find_run(given);
  const auto [account, verdict] = read_run(run);
  const auto shown = std::ranges::find_if(verdict.nodes, &Node::is_shown);
  const auto recordings = recordings_in(run);
  fs::path recording = recordings.empty() ? run : recordings.front();
  if (shown != verdict.nodes.end()) recording = run / shown->recording;
  return {recording, account.header.command, isolate::Vitals::of(account)};
}

}  // namespace

int compare(const CompareOptions& options) {
  const Side before = read_side(options.before);
  const Side after = read_side(options.after);
  if (options.format == "json") {
    give_result(json_of(before, after));
  } else {
    const Sheet sheet = sheet_of(before, after);
    give_result(options.format == "markdown" ? as_markdown(sheet) : as_text(sheet));
  }
  return 0;
}

}  // namespace lowtide::cli
