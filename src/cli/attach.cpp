#include "cli/closing.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/run_folder.h"
#include "monitor/supervise/attachment.h"

namespace lowtide::cli {

int attach(Pid pid, const std::optional<fs::path>& output) {
  Attachment attachment(pid);
  RunFolder folder(output);
  say(folder.announcement());
  Journal journal(folder.take_file(), say);
  attachment.watch(journal);
  give_closing_report(journal.summary(), folder);
  return 0;
}

}  // namespace lowtide::cli
